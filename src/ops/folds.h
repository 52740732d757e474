// Ways of folding tiles that several families share. Sums are kept in at least 32 bits.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

Value* widened(Builder& build, Value* value);

// A state of these values, in the widened type of the node's first operand. None unless that is floating.
std::vector<Neutral> neutral_reals(const Node& node, std::initializer_list<double> values);

// The tile's share of all that has been folded, itself included.
Value* share_of(const Tile& tile, DataType type);

// The state is (maximum, sum of exp(x - maximum)) over `axes`, which are kept with size 1.
Values fold_exponentials(Builder& build, Value* x, const Integers& axes, const Values& state);
std::vector<Neutral> neutral_exponentials(const Node& node);

// For a node that is linear along the factor: the sum of its results on each tile. Operand `kBias` is added
// once.
template <size_t kBias>
Values fold_linear(const Tile& tile, const Values& state) {
  Values inputs = tile.inputs;
  if (!state.empty() && inputs.size() > kBias) inputs.resize(kBias);
  Value* part = widened(tile.build, tile.build.clone(tile.node, inputs, {tile.node.output()->shape()})[0]);
  return {state.empty() ? part : tile.build.op("Add", {state[0], part})};
}

template <size_t kBias>
std::vector<Neutral> neutral_linear(const Node& node) {
  return node.input(kBias) == nullptr ? neutral_reals(node, {0}) : std::vector<Neutral>();
}

// Gives the first value of the state the type of the node's result.
Values finish_narrowed(const Node& node, Builder& build, const Values& state);

inline Values keep_state(const Node& /*node*/, Builder& /*build*/, const Values& state) { return state; }

}  // namespace onnxfit
