#include "verify/report.h"

#include <nlohmann/json.hpp>

#include "profile/parse.h"
#include "support/quote.h"
#include "support/units.h"

namespace onnxfit {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kWidth = 100;
constexpr size_t kGapsShown = 8;

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

// Wrapped at spaces, with `lead` before the first line and as many spaces before the others.
std::string paragraph(std::string lead, const std::string& words) {
  const std::string safe = printable(words);
  std::string text;
  for (std::string_view rest = safe; !rest.empty(); lead.assign(lead.size(), ' ')) {
    const size_t width = kWidth - lead.size();
    size_t end = rest.size() <= width ? rest.size() : rest.rfind(' ', width);
    if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
    text += fmt::format("{}{}\n", lead, rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return text;
}

}  // namespace

std::string to_text(const Verification& verification) {
  std::string text = fmt::format("The models {}, in {}.\n\n", verification.agrees ? "agree" : "DISAGREE",
                                 verification.runtime);
  for (const Check& check : verification.checks) {
    text += paragraph(
        check.agrees ? "  ok    " : "  FAIL  ",
        fmt::format("{} at the {} shapes, {}", check.kind, check.label, format_shapes(check.shapes)));
    text += paragraph(std::string(10, ' '), check.finding);
  }
  const std::vector<std::string>& gaps = verification.not_checked;
  if (!gaps.empty()) text += "\nNot checked:\n";
  for (size_t i = gaps.size() - std::min(gaps.size(), kGapsShown); i < gaps.size(); ++i)
    text += paragraph("  - ", gaps[i]);
  if (gaps.size() > kGapsShown)
    text += fmt::format("  and {} more, which --json lists\n", gaps.size() - kGapsShown);
  return text;
}

std::string to_json(const Verification& verification) {
  Json json = {{"agrees", verification.agrees},
               {"runtime", verification.runtime},
               {"checks", Json::array()},
               {"not_checked", verification.not_checked}};
  for (const Check& check : verification.checks) {
    json["checks"].push_back({{"kind", check.kind},
                              {"label", check.label},
                              {"shapes", check.shapes},
                              {"agrees", check.agrees},
                              {"finding", check.finding},
                              {"region", check.region.empty() ? Json() : Json(check.region)}});
  }
  return dump(json);
}

std::string to_text(const Benchmark& benchmark) {
  size_t width = std::string_view("model").size();
  for (const BenchRow& row : benchmark.rows) {
    width = std::max(width, row.model.string().size());
    for (const BenchRow& stage : row.stages) width = std::max(width, stage.model.string().size());
  }
  std::string text = printable("At " + format_shapes(benchmark.shapes)) + "\n\n";
  constexpr auto kRow = "{:<{}}{:>13}{:>8}{:>14}{:>8}{:>12}\n";
  text += fmt::format(kRow, "model", width, "time", "ratio", "peak memory", "ratio", "difference");
  const BenchRow* first = nullptr;
  for (const BenchRow& row : benchmark.rows) {
    const std::string name = printable(row.model.string());
    if (!row.failure.empty()) {
      text += fmt::format("{:<{}}  cannot run: {}\n", name, width, printable(row.failure));
      continue;
    }
    if (first == nullptr) first = &row;
    const double memory_ratio = static_cast<double>(row.peak_bytes) / static_cast<double>(first->peak_bytes);
    text +=
        fmt::format(kRow, name, width, fmt::format("{:.1f} ms", 1000 * row.seconds),
                    fmt::format("{:.2f}", row.seconds / first->seconds), format_bytes(row.peak_bytes),
                    fmt::format("{:.2f}", memory_ratio), row.error ? fmt::format("{:.1e}", *row.error) : "-");
    for (const BenchRow& stage : row.stages) {
      text += fmt::format("{:<{}}{:>13}{:>22}\n", printable(stage.model.string()), width,
                          fmt::format("{:.1f} ms", 1000 * stage.seconds), format_bytes(stage.peak_bytes));
    }
  }
  return text;
}

std::string to_json(const Benchmark& benchmark) {
  Json json = {{"shapes", benchmark.shapes}};
  for (const BenchRow& row : benchmark.rows) {
    Json entry = {{"model", row.model.string()}};
    if (row.failure.empty()) {
      entry.update({{"seconds", row.seconds},
                    {"first_seconds", row.first_seconds},
                    {"peak_bytes", row.peak_bytes},
                    {"used_bytes", row.used_bytes},
                    {"error", nullptr}});
      if (row.error) entry["error"] = std::isfinite(*row.error) ? Json(*row.error) : Json("inf");
      for (const BenchRow& stage : row.stages) {
        entry["stages"].push_back(
            {{"model", stage.model.string()}, {"seconds", stage.seconds}, {"peak_bytes", stage.peak_bytes}});
      }
    } else {
      entry["failure"] = row.failure;
    }
    json["models"].push_back(entry);
  }
  return dump(json);
}

}  // namespace onnxfit
