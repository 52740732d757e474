// Operators that run along time or frequency. Only their batches are independent.
#include "ops/operator.h"

namespace onnxfit {
namespace {

bool batch_first(const Node& node) { return node.get<int64_t>("layout") != 0; }

void infer_recurrent(Infer& infer) {
  const Shape& data = infer.shape(0, 3);
  const Expr directions = infer.shape(2, 3)[0];
  const Expr hidden = infer.shape(2)[2];
  const bool first = batch_first(infer.node);
  infer.set_all(first ? Shape{data[0], directions, hidden} : Shape{directions, data[1], hidden});
  infer.set(first ? Shape{data[0], data[1], directions, hidden}
                  : Shape{data[0], directions, data[1], hidden});
}

Signature recurrent_factors(const Node& node, Domain& /*domain*/) {
  const int batch = batch_first(node) ? 0 : 1;
  return {map_factor({batch, kNoAxis, kNoAxis, kNoAxis, 0, batch, batch}, {2 * batch, batch, batch})};
}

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

}  // namespace

void register_sequential(Registry& registry) {
  registry.add({"GRU", "LSTM", "RNN"}, {infer_recurrent, recurrent_factors});
  registry.add({"ReverseSequence"}, {infer_same_shape, reverse_factors});
  registry.add({"DFT"}, {infer_dft, dft_factors});
  registry.add({"STFT"}, {infer_stft, batch_factor});
}

}  // namespace onnxfit
