// Operators that run along time or frequency. Only their batches are independent.
#include "ops/operator.h"

#include <algorithm>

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

Expr recurrent_work(const Node& node, Domain& /*domain*/) {
  const Shape& state = node.inputs[2]->shape();
  return floor_div(state[1], maximum(state[2], 1)) * (state[2] + node.inputs[0]->shape()[2]);
}

// The gates of all steps are computed at once. Running backward takes reversed copies.
std::vector<Workspace> recurrent_workspace(const Node& node) {
  const Value& data = *node.inputs[0];
  const Shape& state = node.inputs[2]->shape();
  Shape widths = {state[0] * state[1]};
  if (node.get<std::string>("direction", "forward") != "forward")
    widths.insert(widths.end(), {data.shape()[2], state[2]});
  std::vector<Workspace> all;
  for (const Expr width : widths)
    all.push_back(
        {Workspace::Kind::kTemporary, {data.type(), Shape{data.shape()[0], data.shape()[1], width}}});
  return all;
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

// With its usual activations, the state that it hands on saturates.
Magnitude of_recurrent(const Estimate& estimate) {
  const auto activations = estimate.node.get<std::vector<std::string>>("activations");
  const bool saturates = std::ranges::all_of(
      activations, [](const std::string& name) { return name == "Sigmoid" || name == "Tanh"; });
  return saturates ? Magnitude::about(
                         1, estimate[0].typical * estimate[1].strongest *
                                estimate.count(estimate.node.inputs[1]->fact.shape.value_or(Shape{1}).back()))
                   : Magnitude();
}

Magnitude of_spectrum(const Estimate& estimate) {
  const Magnitude sum = sum_of(estimate[0], estimate.count(*estimate.node.inputs[0]));
  return Magnitude::about(sum.typical, sum.reach);
}

}  // namespace

void register_sequential(Registry& registry) {
  const std::string recurrent =
      " activation_alpha activation_beta activations clip direction hidden_size layout";
  registry.add({"GRU(6->2) linear_before_reset" + recurrent, "LSTM(8->3) input_forget" + recurrent,
                "RNN(6->2)" + recurrent},
               {.infer = infer_recurrent,
                .signature = recurrent_factors,
                .work = recurrent_work,
                .workspace = recurrent_workspace,
                .magnitude = of_recurrent});
  registry.add({"ReverseSequence(2) batch_axis time_axis"}, {.infer = infer_same_shape,
                                                             .signature = reverse_factors,
                                                             .traits = Operator::kMoves,
                                                             .magnitude = of_first});
  registry.add({"DFT(3) axis inverse onesided"}, {.infer = infer_dft,
                                                  .signature = dft_factors,
                                                  .traits = Operator::kWantsFloat32,
                                                  .magnitude = of_spectrum});
  registry.add({"STFT(4) onesided"}, {.infer = infer_stft,
                                      .signature = batch_factor,
                                      .traits = Operator::kWantsFloat32,
                                      .magnitude = of_spectrum});
}

}  // namespace onnxfit
