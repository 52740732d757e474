#include "ops/folds.h"

#include <limits>

namespace onnxfit {
namespace {

DataType wide_type(DataType type) {
  return is_floating(type) && bit_width(type) < 32 ? DataType::kFloat : type;
}

// A finite start keeps a tile that is all -inf from giving -inf - -inf.
double lowest(DataType type) {
  return type == DataType::kDouble ? std::numeric_limits<double>::lowest()
                                   : std::numeric_limits<float>::lowest();
}

}  // namespace

Value* widened(Builder& build, Value* value) { return build.cast(value, wide_type(value->type())); }

std::vector<Neutral> neutral_reals(const Node& node, std::initializer_list<double> values) {
  const DataType type = wide_type(node.inputs[0]->type());
  std::vector<Neutral> state;
  if (!is_floating(type)) return state;
  for (const double value : values) state.push_back({type, value});
  return state;
}

Value* share_of(const Tile& tile, DataType type) {
  return tile.build.op(
      "Div", {tile.build.scalar(tile.length, type), tile.build.scalar(tile.offset + tile.length, type)});
}

Values fold_exponentials(Builder& build, Value* x, const Integers& axes, const Values& state) {
  x = widened(build, x);
  Value* before = state.empty() ? build.real(x->type(), lowest(x->type())) : state[0];
  Value* top = build.op("Max", {build.reduce("ReduceMax", x, axes, true), before});
  const auto scaled = [&](Value* value) { return build.op("Exp", {build.op("Sub", {value, top})}); };
  Value* sum = build.reduce("ReduceSum", scaled(x), axes, true);
  if (!state.empty()) sum = build.op("Add", {sum, build.op("Mul", {state[1], scaled(before)})});
  return {top, sum};
}

std::vector<Neutral> neutral_exponentials(const Node& node) {
  return neutral_reals(node, {lowest(node.inputs[0]->type()), 0});
}

Values finish_narrowed(const Node& node, Builder& build, const Values& state) {
  return {build.cast(state[0], node.output()->type())};
}

}  // namespace onnxfit
