// Operators that run along time or frequency. They keep no state.
#include "ops/operator.h"

namespace onnxfit {
namespace {

Signature reverse_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 2, node.output()->rank());
  const int batch = axis_of(node, node.get<int64_t>("batch_axis", 1), node.output()->rank());
  factors.push_back(map_factor({batch, 0}, {batch}));
  return factors;
}

int transformed_axis(const Node& node) {
  const int64_t given = node.input(2) != nullptr ? attribute_or_input(node, "axis", 2).at(0)
                                                 : node.get<int64_t>("axis", node.opset < 20 ? 1 : -2);
  return axis_of(node, given, node.inputs[0]->rank());
}

void infer_dft(Infer& infer) {
  Shape shape = infer.shape(0, 2);
  Expr& length = shape[transformed_axis(infer.node)];
  const bool one_sided = infer.node.get<int64_t>("onesided") != 0;
  const bool to_real = one_sided && infer.node.get<int64_t>("inverse") != 0;
  length = infer.has(1) ? infer.sizes(1).at(0) : to_real ? 2 * (length - 1) : length;
  if (one_sided && !to_real) length = floor_div(length, 2) + 1;
  shape.back() = to_real ? 1 : 2;
  infer.set(shape);
}

Signature dft_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.output()->rank() - 1);
  std::erase_if(factors, [&](const Factor& factor) { return factor.output() == transformed_axis(node); });
  return factors;
}

void infer_stft(Infer& infer) {
  const Shape& signal = infer.shape(0, 2);
  const Expr frame = infer.has(3) ? infer.sizes(3).at(0) : infer.shape(2, 1)[0];
  const Expr frames =
      floor_div(signal[1] - frame, positive(infer.node, "step", infer.constants(1).at(0))) + 1;
  infer.set(
      {signal[0], frames, infer.node.get<int64_t>("onesided", 1) != 0 ? floor_div(frame, 2) + 1 : frame, 2});
}

Signature stft_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = {map_factor({0}, {0})};
  const Shape frame =
      node.input(3) != nullptr ? node.inputs[3]->fact.integers().value_or(Shape()) : node.inputs[2]->shape();
  const auto step = node.inputs[1]->fact.constant_integers();
  if (const auto length = frame.empty() ? std::nullopt : frame[0].constant(); length && step)
    factors.push_back(positional_factor({1}, {1}, {.down = step->at(0), .least_operand = *length}));
  return factors;
}

Magnitude of_spectrum(const Estimate& estimate) {
  const Magnitude sum = sum_of(estimate[0], estimate.count(*estimate.node.inputs[0]));
  return Magnitude::about(sum.typical, sum.reach);
}

}  // namespace

void register_sequential(Registry& registry) {
  registry.add({"ReverseSequence(2) batch_axis time_axis"}, {.infer = infer_same_shape,
                                                             .signature = reverse_factors,
                                                             .traits = Operator::kMoves,
                                                             .magnitude = of_first});
  registry.add({"DFT(3) axis inverse onesided"}, {.infer = infer_dft,
                                                  .signature = dft_factors,
                                                  .traits = Operator::kWantsFloat32,
                                                  .magnitude = of_spectrum});
  registry.add({"STFT(4) onesided"}, {.infer = infer_stft,
                                      .signature = stft_factors,
                                      .traits = Operator::kWantsFloat32,
                                      .magnitude = of_spectrum});
}

}  // namespace onnxfit
