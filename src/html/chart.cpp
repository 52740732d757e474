#include "html/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "support/quote.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr double kLeft = 70, kRight = 12, kTop = 16, kBottom = 226, kHeight = 250;

// A power of two that gives two to four lines.
double grid_step(double top) { return std::exp2(std::floor(std::log2(std::max(top, 2.0))) - 1); }

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

std::string rule(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1, y1,
                     x2, y2);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(text, true)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return safe;
}

std::string to_svg(const Chart& chart) {
  double first = INFINITY;
  double last = -INFINITY;
  double top = 1;
  for (const Chart::Series& series : chart.series) {
    for (const auto& [x, bytes] : series.points) {
      std::tie(first, last) = std::pair(std::min(first, x), std::max(last, x));
      top = std::max(top, static_cast<double>(bytes));
    }
  }
  top = 1.05 * std::min(std::max(top, static_cast<double>(chart.budget.value_or(0))), 0x1p62);
  const double right = chart.width - kRight;
  const auto across = [&](double x) {
    return last > first ? std::lerp(kLeft, right, (x - first) / (last - first)) : kLeft;
  };
  const auto up = [&](double bytes) { return std::lerp(kBottom, kTop, std::min(bytes / top, 1.0)); };

  std::string svg;
  for (int line = 0; line * grid_step(top) < top; ++line) {
    const double bytes = line * grid_step(top);
    svg += rule("grid", kLeft, up(bytes), right, up(bytes));
    svg +=
        label(kLeft - 6, up(bytes) + 4, "end", line == 0 ? "0" : format_bytes(static_cast<int64_t>(bytes)));
  }
  std::string legend;
  for (const Chart::Series& series : chart.series) {
    std::map<int64_t, int64_t> highest;
    int64_t peak = 0;
    for (const auto& [x, bytes] : series.points) {
      int64_t& pixel = highest[std::llround(across(x))];
      pixel = std::max(pixel, bytes);
      peak = std::max(peak, bytes);
    }
    std::string points;
    for (const auto& [x, bytes] : highest)
      points += fmt::format("{},{:.1f} ", x, up(static_cast<double>(bytes)));
    svg += fmt::format(
        R"(<polygon class="{0}" points="{2},{3} {1}{4},{3}"/><polyline class="{0}" points="{1}"/>)",
        series.name, points, kLeft, kBottom, right);
    legend += fmt::format(R"(<span class="key {0}">{0}: {1}</span>)", series.name, format_bytes(peak));
  }
  if (chart.budget) {
    const double y = up(static_cast<double>(*chart.budget));
    svg += rule("budget", kLeft, y, right, y) +
           label(kLeft + 6, y - 5, "start", "budget " + format_bytes(*chart.budget));
  }
  if (chart.mark) {
    const double x = across(*chart.mark);
    svg += rule("budget", x, kTop, x, kBottom) +
           label(x, kTop - 4, x > chart.width / 2.0 ? "end" : "start", chart.mark_label);
  }
  svg += label(kLeft, kHeight - 6, "start", chart.first_label) +
         label(right, kHeight - 6, "end", chart.last_label);
  return fmt::format(
      R"(<figure><figcaption><b>{0}</b>{1}</figcaption><svg role="img" aria-label="{0}" viewBox="0 0 {2} {3}">{4}</svg></figure>)",
      escaped(chart.title), legend, chart.width, kHeight, svg);
}

}  // namespace onnxfit
