#include "ops/axes.h"

#include <algorithm>

namespace onnxfit {

Integers axes_between(int begin, int end) {
  Integers axes;
  for (int axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape padded_to_rank(const Shape& shape, int rank) { return joined(Shape(rank - shape.size(), 1), shape); }

Integers to_channels_last(int rank) {
  Integers axes = axes_between(0, rank);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Integers to_channels_first(int rank) {
  Integers axes = axes_between(0, rank);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

Shape with_channels_last(Shape shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

}  // namespace onnxfit
