// ONNX Runtime's operators from 8 bits to 8 bits that are no products or windows. Each operand is followed by
// its one scale and zero point, so a tile runs the node unchanged and gives the same integers.
#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// The last of `kData` has the type of the result.
template <size_t... kData>
Operator broadcasting() {
  return {.infer =
              [](Infer& infer) {
                Shape shape;
                for (const size_t input : {kData...}) infer.set_type(infer.fact(input).type);
                for (const size_t input : {kData...}) shape = infer.broadcast(shape, infer.shape(input));
                infer.set(shape);
              },
          .signature = [](const Node& node,
                          Domain& domain) { return broadcast_factors(node, {kData...}, domain); }};
}

// A kernel requantises each operand and picks from it apart.
Operator selecting() {
  Operator op = broadcasting<0, 1, 4>();
  op.workspace = copies_of_result<2>;
  return op;
}

// Before opset 13 all axes from the given one on are normalised together.
Signature quantized_softmax_factors(const Node& node, Domain& /*domain*/) {
  const int rank = node.output()->rank();
  const int axis = axis_attribute(node, -1, rank);
  return normalizing_factors(node, axis, node.get<int64_t>("opset") < 13 ? rank : axis + 1, false);
}

int stated_channel_axis(const Node& node) {
  return node.get<int64_t>("channels_last") != 0 ? node.inputs[0]->rank() - 1 : 1;
}

void infer_global_pool(Infer& infer) {
  const Shape& data = infer.shape(0, 3);
  Shape shape(data.size(), 1);
  for (const int axis : {0, stated_channel_axis(infer.node)}) shape[axis] = data[axis];
  infer.set(shape);
}

Signature global_pool_factors(const Node& node, Domain& /*domain*/) {
  return {map_factor({0}, {0}), map_factor({stated_channel_axis(node)}, {stated_channel_axis(node)})};
}

// After the result's scale and zero point come the pieces, each with its own.
constexpr size_t kFirstPiece = 2;
constexpr size_t kOperandsOfPiece = 3;

void infer_quantized_concat(Infer& infer) {
  infer.set_type(infer.fact(kFirstPiece).type);
  Shape shape = infer.shape(kFirstPiece);
  const int joined_axis = axis_attribute(infer.node, 0, infer.rank(kFirstPiece));
  for (size_t i = kFirstPiece + kOperandsOfPiece; i < infer.node.inputs.size(); i += kOperandsOfPiece) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Expr size = infer.shape(i).at(axis);
      shape[axis] = axis == joined_axis ? shape[axis] + size : infer.tie(shape[axis], size);
    }
  }
  infer.set(shape);
}

Signature quantized_concat_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  factors.erase(factors.begin() + axis_attribute(node, 0, node.output()->rank()));
  for (Factor& factor : factors) {
    factor.inputs.assign(node.inputs.size(), kNoAxis);
    for (size_t i = kFirstPiece; i < node.inputs.size(); i += kOperandsOfPiece)
      factor.inputs[i] = factor.output();
  }
  return factors;
}

}  // namespace

void register_quantized_kernels(Registry& registry) {
  registry.add({"QLinearLeakyRelu(5) alpha", "QLinearSigmoid(5)"}, broadcasting<0>(), kMicrosoftDomain);
  registry.add({"QLinearAdd(8)", "QLinearMul(8)"}, broadcasting<0, 3>(), kMicrosoftDomain);
  registry.add({"QLinearWhere(9)"}, selecting(), kMicrosoftDomain);
  registry.add(
      {"QLinearSoftmax(5) axis opset"},
      {.infer = infer_same_shape, .signature = quantized_softmax_factors, .workspace = copies_of_result<2>},
      kMicrosoftDomain);
  registry.add({"QLinearGlobalAveragePool(5) channels_last"}, {infer_global_pool, global_pool_factors},
               kMicrosoftDomain);
  registry.add({"QLinearConcat(N) axis"}, {infer_quantized_concat, quantized_concat_factors},
               kMicrosoftDomain);
}

}  // namespace onnxfit
