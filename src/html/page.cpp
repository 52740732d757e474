#include "html/page.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "html/chart.h"
#include "profile/parse.h"
#include "report/grouping.h"
#include "report/report.h"
#include "support/arithmetic.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr size_t kTensorRows = 10;
constexpr size_t kRewriteRows = 500;
constexpr int kHalfWidth = 440;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --before: #d9632b; --after: #1f7fbf; --faint: #8883; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin: 0; } h2 { font-size: 1.15em; margin: 1.8em 0 .4em; }
h1, p, td, figcaption { overflow-wrap: anywhere; }
figure { margin: .6em 0; } svg { display: block; width: 100%; } text { font-size: 12px; fill: currentColor; }
.pairs { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); gap: 0 20px; }
.before { color: var(--before); } .after { color: var(--after); } .key { margin-left: 1em; white-space: nowrap; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round; }
polygon { fill: currentColor; opacity: .15; }
.grid { stroke: var(--faint); } .budget { stroke: currentColor; stroke-dasharray: 5 4; }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
th, td { padding: .3em .6em; border-bottom: 1px solid var(--faint); text-align: left; vertical-align: top; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
small { display: block; opacity: .7; }
)";

struct Cell {
  std::string text;
  std::string note = {};
};
using Row = std::vector<Cell>;

// The first `words` columns hold words, and the others numbers.
std::string table(const Row& header, size_t words, const std::vector<Row>& rows) {
  const auto row_of = [&](const Row& row, std::string_view tag) {
    std::string html = "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}<small>{3}</small></{0}>", tag, i < words ? "" : R"( class="number")",
                          escaped(row[i].text), escaped(row[i].note));
    }
    return html + "</tr>\n";
  };
  std::string html = "<table>" + row_of(header, "th");
  for (const Row& row : rows) html += row_of(row, "td");
  return html + "</table>\n";
}

std::string paragraph(std::string_view text) { return fmt::format("<p>{}</p>\n", escaped(text)); }

Chart::Series along_graph(std::string name, const Inspection& inspection) {
  Chart::Series series{std::move(name)};
  const auto count = static_cast<double>(inspection.live_bytes.size());
  for (size_t i = 0; i < inspection.live_bytes.size(); ++i) {
    const int64_t bytes = saturating_add(inspection.weight_bytes, inspection.live_bytes[i]);
    for (const size_t edge : {i, i + 1}) series.points.push_back({static_cast<double>(edge) / count, bytes});
  }
  return series;
}

std::string memory_section(const Inspection& before, const Inspection* after, const Limits& limits) {
  Chart chart{
      "Weights and live tensors", "first node", "last node", {along_graph("before", before)}, limits.memory};
  if (after != nullptr) chart.series.push_back(along_graph("after", *after));
  std::string html = "<h2>Memory along the graph</h2>" + to_svg(chart);
  if (after != nullptr && after->peak_bytes < before.peak_bytes / 8) {
    chart.title = "Enlarged";
    chart.series.erase(chart.series.begin());
    if (chart.budget > saturating_mul(after->peak_bytes, 4)) chart.budget.reset();
    html += to_svg(chart);
  }
  return html;
}

std::string tensor_section(std::string_view title, const Inspection& inspection) {
  std::vector<Row> rows;
  for (const auto& group :
       grouped(inspection.tensors, [](const TensorSize& t) { return t.formula + to_string(t.type); })) {
    if (rows.size() == kTensorRows) break;
    const TensorSize& tensor = *group.front();
    const double excess = static_cast<double>(tensor.elements) / static_cast<double>(tensor.limit);
    rows.push_back(
        {{tensor.op, tensor.name},
         {fmt::format("{}[{}]", to_string(tensor.type), fmt::join(tensor.shape, ", ")), tensor.formula},
         {std::to_string(group.size())},
         {format_count(tensor.elements), excess > 1 ? fmt::format("{:.2f} times the limit", excess) : ""},
         {format_bytes(tensor.bytes)}});
  }
  return fmt::format("<h2>{}</h2>", title) +
         table({{"Made by"}, {"Shape"}, {"Alike"}, {"Elements"}, {"Size"}}, 2, rows);
}

Chart::Series along_dimension(std::string name, const Inspection::Growth& growth) {
  Chart::Series series{std::move(name)};
  for (const auto& sample : growth.samples)
    series.points.push_back({static_cast<double>(sample.size), sample.runtime_bytes});
  return series;
}

std::string growth_section(const Inspection& before, const Inspection* after, const Limits& limits) {
  std::vector<std::string> charts;
  for (const Inspection::Growth& growth : before.growth) {
    if (growth.samples.size() < 2) continue;
    Chart chart{growth.dimension,
                std::to_string(growth.samples.front().size),
                std::to_string(growth.samples.back().size),
                {along_dimension("before", growth)},
                limits.memory};
    chart.width = kHalfWidth;
    for (size_t i = 0; after != nullptr && i < after->growth.size(); ++i) {
      if (after->growth[i].dimension == growth.dimension)
        chart.series.push_back(along_dimension("after", after->growth[i]));
    }
    if (growth.largest_fitting != growth.samples.back().size) {
      chart.mark = static_cast<double>(growth.largest_fitting.value_or(growth.samples.front().size));
      chart.mark_label = growth.largest_fitting
                             ? fmt::format("the original fits up to {}", *growth.largest_fitting)
                             : "the original does not fit even here";
    }
    charts.push_back(to_svg(chart));
  }
  if (charts.empty()) return "";
  return fmt::format(
      R"(<h2>What the runtime takes, by each input dimension</h2><p>The other dimensions are at their max.</p><div class="pairs">{}</div>)",
      fmt::join(charts, "\n"));
}

// The plans that no other beats in both time and memory.
std::string plan_section(const FitResult& result) {
  Chart::Series series{"after"};
  for (const PlanPoint& plan : result.plans) {
    const double percent = 100 * plan.seconds / result.plans.front().seconds;
    if (!series.points.empty() && plan.tensor_bytes >= series.points.back().bytes) continue;
    if (!series.points.empty()) series.points.push_back({percent, series.points.back().bytes});
    series.points.push_back({percent, plan.tensor_bytes});
  }
  if (series.points.size() < 2 || series.points.back().x <= series.points.front().x) return "";
  const double chosen = 100 * result.estimated_seconds / result.plans.front().seconds;
  return "<h2>Time against memory</h2>" +
         paragraph(
             "Each step is a plan, with its estimated time beside that of the fastest. The runtime takes "
             "more than the tensors.") +
         to_svg({.title = "Weights and live tensors",
                 .first_label = "100%",
                 .last_label = fmt::format("{:.0f}%", series.points.back().x),
                 .series = {series},
                 .mark = std::min(chosen, series.points.back().x),
                 .mark_label = fmt::format("chosen: {:.0f}%", chosen)});
}

std::string rewrite_section(const std::vector<RewriteRecord>& rewrites) {
  std::vector<Row> rows;
  for (const RewriteRecord& rewrite : std::span(rewrites).first(std::min(rewrites.size(), kRewriteRows))) {
    const auto count = [&](int64_t elements) {
      return rewrite.elements_before > 0 ? format_count(elements) : "";
    };
    rows.push_back({{rewrite.description, rewrite.tensor},
                    {std::string(to_string(rewrite.numerics))},
                    {count(rewrite.elements_before)},
                    {count(rewrite.elements_after)},
                    {std::to_string(rewrite.tiles)},
                    {fmt::format("{:+.1f}%", 100 * rewrite.extra_work)}});
  }
  if (rewrites.size() > rows.size())
    rows.push_back({{fmt::format("and {} more, which --json lists", rewrites.size() - rows.size())}});
  if (rows.empty()) return "";
  return "<h2>Rewrites</h2>" +
         table({{"What"}, {"Numerics"}, {"Elements before"}, {"After"}, {"Tiles"}, {"Time, estimated"}}, 1,
               rows);
}

std::string page(const std::string& model, const Profile& profile, const std::string& verdict,
                 const std::string& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0} - onnxfit</title><style>{1}</style>
<h1>{0}</h1><p>{2}<small>{3}</small></p>
{4}</html>
)",
                     escaped(model), kStyle, escaped(verdict), escaped(format_shapes(profile.max)), body);
}

}  // namespace

std::string to_html(const InspectResult& result) {
  const Inspection& inspection = result.inspection;
  const std::string text = to_text(result);
  return page(result.model, result.profile, text.substr(0, text.find('\n')),
              (result.diagnosis ? paragraph(result.diagnosis->explanation) : "") +
                  memory_section(inspection, nullptr, result.limits) +
                  tensor_section("Largest tensors", inspection) +
                  growth_section(inspection, nullptr, result.limits));
}

std::string to_html(const FitResult& result) {
  const auto& [before, after] = std::tie(result.before, result.after);
  const std::string verdict =
      after.fits ? fmt::format("Fitted for {}. The runtime would have taken {}, and now takes {}.",
                               result.limits.target.name, format_bytes(before.runtime_bytes),
                               format_bytes(after.runtime_bytes))
                 : "Converted, with no profile to give its tensors a size.";
  return page(result.model, result.profile, verdict,
              (result.diagnosis ? paragraph(result.diagnosis->explanation) : "") +
                  memory_section(before, &after, result.limits) + plan_section(result) +
                  rewrite_section(result.rewrites) + tensor_section("Largest tensors before", before) +
                  tensor_section("Largest tensors after", after) +
                  growth_section(before, &after, result.limits));
}

}  // namespace onnxfit
