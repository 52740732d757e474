// Line charts of bytes, as inline SVG.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace onnxfit {

// Safe as the text of an element or of a quoted attribute.
std::string escaped(std::string_view text);

struct Chart {
  struct Point {
    double x;
    int64_t bytes;
  };
  struct Series {
    std::string name;           // also its style: "before" or "after"
    std::vector<Point> points;  // in rising order of x
  };
  std::string title;
  std::string first_label, last_label;  // of the x axis
  std::vector<Series> series;
  std::optional<int64_t> budget;
  std::optional<double> mark;  // a vertical line
  std::string mark_label;
  int width = 900;
};

// Its size does not depend on the number of points: each pixel keeps its highest.
std::string to_svg(const Chart& chart);

}  // namespace onnxfit
