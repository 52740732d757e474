// Finds the sizes at which a shape has given dimensions, or a given number of elements.
#pragma once

#include "sym/ranges.h"

namespace onnxfit {

struct Equation {
  Shape shape;
  Interval elements;
  std::vector<int64_t> dims;  // empty if only the elements are known
};

struct Roots {
  std::vector<std::vector<int64_t>> found;  // a value for each unknown, in rising order of the first
  bool is_complete = true;
};

// Takes sizes never to fall as an unknown rises. Of neighbouring values that give one shape, as under a
// stride, only the roundest is a root.
Roots solve(const Equation& equation, const std::vector<Expr>& unknowns, Point known);

}  // namespace onnxfit
