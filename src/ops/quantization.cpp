// Conversions to and from quantised types. Scales along an axis are cut with the data.
#include "ops/quantization.h"

#include "ops/axes.h"

namespace onnxfit {
namespace {

void set_output_type(const Infer& infer, DataType otherwise) {
  const auto asked = static_cast<DataType>(infer.node.get<int64_t>("output_dtype"));
  infer.set_type(asked != DataType::kUndefined ? asked : otherwise);
}

void infer_quantize(Infer& infer) {
  set_output_type(infer, infer.has(2) ? infer.fact(2).type : DataType::kUint8);
  infer.fact(1);
  infer_same_shape(infer);
}

void infer_dequantize(Infer& infer) {
  set_output_type(infer, infer.fact(1).type);
  infer_same_shape(infer);
}

Signature quantization_factors(const Node& node, Domain& /*domain*/) {
  const int rank = node.output()->rank();
  // Slice and Concat do not take the types that are narrower than a byte, nor the 8-bit floats.
  for (const DataType type : {node.inputs[0]->type(), node.output()->type()}) {
    if (!is_floating(type) && !is_integer(type)) return {};
  }
  Signature factors = aligned_factors(node, 0, rank);
  if (product(node.inputs[1]->shape()) == 1) return factors;
  const int axis = axis_attribute(node, 1, rank);
  if (node.get<int64_t>("block_size") == 0) {
    factors[axis].inputs = {axis, 0, 0};
    return factors;
  }
  for (Factor& factor : factors) factor.inputs.assign(3, factor.output());
  factors.erase(factors.begin() + axis);
  return factors;
}

void infer_dynamic_quantize(Infer& infer) {
  for (const size_t output : {0, 2}) infer.set_type(DataType::kUint8, output);
  infer.set_all({});
  if (infer.node.output() != nullptr) infer.node.output()->fact.shape = infer.fact(0).shape;
}

Magnitude of_dequantized(const Estimate& estimate) {
  // A bias has 32 bits, but is no larger than what it is added to.
  const double steps = std::exp2(std::min(bit_width(estimate.node.inputs[0]->type()), 16));
  return Magnitude::about(steps / 8 * estimate[1].typical, steps * estimate[1].reach);
}

}  // namespace

// The runtime's own kernel finds the scale and the zero point, from the two ends of the range.
Values quantize_by_range(Builder& build, Value* x, const Values& old) {
  Values ends;
  for (const bool largest : {false, true}) {
    Value* end = build.reduce(largest ? "ReduceMax" : "ReduceMin", x, axes_between(0, x->rank()), true);
    // The range always holds 0. Saying so here keeps that of an empty tensor finite.
    ends.push_back(build.reshape(build.extremum(largest, end, build.real(x->type(), 0)), {1}));
  }
  Values results = build.multiple("DynamicQuantizeLinear", {build.concat(ends, 0, 2)}, {}, 3);
  for (size_t i = 1; i < old.size(); ++i) results[i] = build.define_early(old[i], results[i]);
  results[0] = build.op("QuantizeLinear", {x, results[1], results[2]});
  return results;
}

void register_quantization(Registry& registry) {
  constexpr auto kExact = [](const Node&, size_t) { return Sensitivity::kExact; };
  const Operator quantize = {.infer = infer_quantize,
                             .signature = quantization_factors,
                             .traits = Operator::kQuantizes,
                             .sensitivity = kExact};
  const Operator dequantize = {.infer = infer_dequantize,
                               .signature = quantization_factors,
                               .traits = Operator::kDequantizes,
                               .magnitude = of_dequantized,
                               .sensitivity = kExact};
  registry.add({"QuantizeLinear(3) axis block_size output_dtype precision saturate"}, quantize);
  registry.add({"DequantizeLinear(3) axis block_size output_dtype"}, dequantize);
  registry.add({"QuantizeLinear(3) axis"}, quantize, kMicrosoftDomain);
  registry.add({"DequantizeLinear(3) axis"}, dequantize, kMicrosoftDomain);
  registry.add({"DynamicQuantizeLinear(1->3)"},
               {.infer = infer_dynamic_quantize,
                .traits = Operator::kFindsItsScale,
                .open = [](const Node& node,
                           Builder& build) { return quantize_by_range(build, node.inputs[0], node.outputs); },
                .sensitivity = kExact});
}

}  // namespace onnxfit
