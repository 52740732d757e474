#include "ops/folds.h"

#include <algorithm>
#include <limits>

namespace onnxfit {

Value* widened(Builder& build, Value* value) {
  return is_floating(value->type()) && bit_width(value->type()) < 32 ? build.cast(value, DataType::kFloat)
                                                                     : value;
}

Value* share_of(const Tile& tile, DataType type) {
  return tile.build.op(
      "Div", {tile.build.scalar(tile.length, type), tile.build.scalar(tile.offset + tile.length, type)});
}

Values fold_exponentials(Builder& build, Value* x, const Integers& axes, const Values& state) {
  x = widened(build, x);
  // A finite start keeps a tile that is all -inf from giving -inf - -inf.
  const double lowest = x->type() == DataType::kDouble ? std::numeric_limits<double>::lowest()
                                                       : std::numeric_limits<float>::lowest();
  Value* before = state.empty() ? build.real(x->type(), lowest) : state[0];
  Value* top = build.op("Max", {build.reduce("ReduceMax", x, axes, true), before});
  const auto scaled = [&](Value* value) { return build.op("Exp", {build.op("Sub", {value, top})}); };
  Value* sum = build.reduce("ReduceSum", scaled(x), axes, true);
  if (!state.empty()) sum = build.op("Add", {sum, build.op("Mul", {state[1], scaled(before)})});
  return {top, sum};
}

Values finish_narrowed(const Node& node, Builder& build, const Values& state) {
  return {build.cast(state[0], node.output()->type())};
}

Integers axes_between(int begin, int end) {
  Integers axes;
  for (int axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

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
