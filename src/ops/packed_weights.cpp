// ONNX Runtime's operators whose weights are quantised in blocks, and packed.
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr size_t kZeroPoints = 3;
constexpr size_t kGroups = 4;
constexpr size_t kPackedBias = 5;

Expr depth_of(const Node& node) { return positive(node, "K", node.get<int64_t>("K")); }
Expr width_of(const Node& node) { return positive(node, "N", node.get<int64_t>("N")); }

void infer_packed_product(Infer& infer) {
  Shape shape = infer.shape(0, 1);
  shape.back() = infer.node.get<int64_t>("transB", 1) != 0 ? width_of(infer.node) : depth_of(infer.node);
  infer.set(shape);
}

// A CPU has kernels that read constant weights as they are, for the usual formats. For any other it
// dequantises them all.
bool dequantizes_weights(const Node& node) {
  constexpr int64_t kInt8Accuracy = 4;
  const auto is_constant = [&](size_t input) {
    return node.input(input) == nullptr || node.inputs[input]->initializer;
  };
  const Value* zeros = node.input(kZeroPoints);
  return node.op == "MatMulBnb4" || !is_constant(1) || node.input(kGroups) != nullptr ||
         (zeros != nullptr && zeros->type() != DataType::kUint8) ||
         (node.get<int64_t>("bits", 4) != 4 && node.get<int64_t>("accuracy_level") != kInt8Accuracy);
}

// Whether each column's weights and parameters are a whole run of their operands, flat or not.
bool has_separate_columns(const Node& node) {
  if (node.op == "MatMulBnb4")
    return node.get<int64_t>("transB", 1) != 0 &&
           exact_div(depth_of(node), positive(node, "block size", node.get<int64_t>("block_size")));
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Value* value = node.inputs[i];
    if (value != nullptr && i != kGroups &&
        (value->rank() == 0 || !exact_div(value->shape()[0], width_of(node))))
      return false;
  }
  return node.get<int64_t>("weight_prepacked") == 0;
}

// Slices of the weights are no constants in a Loop, so the columns are cut only where that loses no kernel.
Signature packed_product_factors(const Node& node, Domain& domain) {
  Signature factors = leading_factors<1>(node, domain);
  if (dequantizes_weights(node) && has_separate_columns(node))
    factors.emplace_back(positional_factor({}, {node.output()->rank() - 1})).fixed_length = true;
  return factors;
}

Values retile_packed_product(Tile& tile) {
  if (!tile.factor.fixed_length) return tile.clone();
  const std::optional<int64_t> width = tile.length.constant();
  if (!width) throw InternalError("the tiles of {} have no fixed width", tile.node.describe());
  for (size_t i = 1; i < tile.inputs.size(); ++i) {
    if (tile.inputs[i] == nullptr || i == kGroups) continue;
    const Expr run = floor_div(tile.inputs[i]->shape()[0], width_of(tile.node));
    tile.inputs[i] = tile.build.slice(tile.inputs[i], 0, tile.offset * run, tile.length * run, tile.token);
    // ONNX Runtime's own inference wants to see the length of a bias.
    if (i == kPackedBias) tile.inputs[i] = tile.build.restate(tile.inputs[i]);
  }
  Node narrower = tile.node;
  narrower.attributes["N"] = *width;
  return tile.build.clone(narrower, tile.inputs, tile.shapes);
}

std::vector<Workspace> packed_product_workspace(const Node& node) {
  const Value& data = *node.inputs[0];
  std::vector<Workspace> all;
  const auto add = [&](DataType type, const Shape& shape) {
    all.push_back({Workspace::Kind::kTemporary, {type, shape}});
  };
  if (dequantizes_weights(node)) add(DataType::kFloat, {depth_of(node), width_of(node)});
  // The data in 8 bits, with the scales and sums of its blocks.
  if (node.get<int64_t>("accuracy_level") > 1) add(DataType::kInt16, data.shape());
  if (data.type() == DataType::kFloat16) {
    add(data.type(), data.shape());
    add(data.type(), node.output()->shape());
  }
  return all;
}

int gathered_axis(const Node& node) {
  return axis_of(node, node.get<int64_t>("gather_axis"), node.inputs[0]->rank());
}

// Bytes hold several numbers each, along the last axis.
void infer_packed_gather(Infer& infer) {
  infer.set_type(infer.fact(2).type);
  Shape data = infer.shape(0, 1);
  if (infer.fact(0).type == DataType::kUint8)
    data.back() =
        data.back() * (8 / positive(infer.node, "number of bits", infer.node.get<int64_t>("bits", 4)));
  const int axis = gathered_axis(infer.node);
  infer.set(joined(joined(dims_between(data, 0, axis), infer.shape(1)),
                   dims_between(data, axis + 1, infer.rank(0))));
}

Signature packed_gather_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (int axis = 0; axis < node.inputs[1]->rank(); ++axis)
    factors.push_back(map_factor({kNoAxis, axis}, {gathered_axis(node) + axis}));
  return factors;
}

}  // namespace

void register_packed_weights(Registry& registry) {
  registry.add({"MatMulBnb4(3) K N block_size quant_type training_mode transB",
                "MatMulNBits(6) K N accuracy_level bits block_size weight_prepacked"},
               {.infer = infer_packed_product,
                .signature = packed_product_factors,
                .retile = retile_packed_product,
                .work = [](const Node& node, Domain&) { return node.inputs[0]->shape().back(); },
                .workspace = packed_product_workspace},
               kMicrosoftDomain);
  registry.add({"GatherBlockQuantized(4) bits block_size gather_axis quantize_axis"},
               {infer_packed_gather, packed_gather_factors}, kMicrosoftDomain);
}

}  // namespace onnxfit
