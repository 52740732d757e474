// Recurrent layers. They are cut along the batch, and along time, where each tile starts from the last one's
// state.
#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

enum : size_t { kData, kWeights, kRecurrence, kGateBias, kLengths, kState, kCell, kPeepholes };

bool batch_first(const Node& node) { return node.get<int64_t>("layout") != 0; }
int time_axis(const Node& node) { return batch_first(node) ? 1 : 0; }
std::string direction_of(const Node& node) { return node.get<std::string>("direction", "forward"); }
size_t states_of(const Node& node) { return node.op.ends_with("LSTM") ? 2 : 1; }

// The quantised layer has its weights transposed.
Expr hidden_size(const Node& node) {
  return node.inputs[kRecurrence]->shape().at(node.domain.empty() ? 2 : 1);
}
Expr gates_size(const Node& node) {
  return node.inputs[kRecurrence]->shape().at(node.domain.empty() ? 1 : 2);
}

Shape state_shape(const Node& node) {
  const Shape& data = node.inputs[kData]->shape();
  const Expr directions = node.inputs[kRecurrence]->shape()[0];
  return batch_first(node) ? Shape{data[0], directions, hidden_size(node)}
                           : Shape{directions, data[1], hidden_size(node)};
}

void infer_recurrent(Infer& infer) {
  const Shape& data = infer.shape(kData, 3);
  infer.shape(kRecurrence, 3);
  Shape shape = state_shape(infer.node);
  infer.set_all(shape);
  const int time = time_axis(infer.node);
  shape.insert(shape.begin() + time, data[time]);
  infer.set(shape);
}

Signature recurrent_factors(const Node& node, Domain& domain) {
  const int time = time_axis(node);
  const int batch = 1 - time;
  Signature factors = {
      map_factor({batch, kNoAxis, kNoAxis, kNoAxis, 0, batch, batch}, {2 * batch, batch, batch})};
  if (direction_of(node) == "forward" && node.input(kLengths) == nullptr &&
      domain.assume_at_most(1, node.inputs[kData]->shape()[time]))
    factors.push_back(carrying_factor({time}, time));
  return factors;
}

Values first_states(const Node& node, Builder& build) {
  Values states;
  for (size_t i = kState; i < kState + states_of(node); ++i) {
    states.push_back(node.input(i) != nullptr
                         ? build.reshape(node.inputs[i], state_shape(node))
                         : build.expand(build.real(node.output()->type(), 0), state_shape(node)));
  }
  return states;
}

Values retile_recurrent(Tile& tile) {
  if (!tile.factor.carries) return tile.clone();
  Values inputs = tile.inputs;
  inputs.resize(std::max(inputs.size(), kState + tile.state.size()));
  std::ranges::copy(tile.state, inputs.begin() + kState);
  return tile.build.multiple(tile.node.op, inputs, tile.node.attributes, 1 + tile.state.size());
}

Value* reversed(Builder& build, Value* value, int axis) {
  return build.shaped(
      "Slice", {value, build.integer(-1), build.integer(-kUnbounded), build.integer(axis), build.integer(-1)},
      {}, value->shape());
}

// One direction of the node as a forward layer.
Values run_forward(const Node& node, Builder& build, int64_t index, bool is_backward) {
  const int time = time_axis(node);
  Values inputs = node.inputs;
  if (is_backward) inputs[kData] = reversed(build, inputs[kData], time);
  for (size_t i = kWeights; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr)
      inputs[i] = build.slice(inputs[i], i == kState || i == kCell ? time : 0, index, 1);
  }
  Attributes attributes = node.attributes;
  attributes.erase("direction");
  if (const auto* all = node.find<std::vector<std::string>>("activations");
      all != nullptr && direction_of(node) == "bidirectional") {
    const auto half = std::ssize(*all) / 2;
    attributes["activations"] = std::vector(all->begin() + index * half, all->begin() + (index + 1) * half);
  }
  Values results = build.multiple(node.op, inputs, attributes, 1 + states_of(node));
  if (is_backward) results[0] = reversed(build, results[0], time);
  return results;
}

Values open_recurrent(const Node& node, Builder& build) {
  const std::string direction = direction_of(node);
  if (direction == "forward" || node.input(kLengths) != nullptr ||
      node.attributes.contains("activation_alpha") || node.attributes.contains("activation_beta") ||
      !build.domain().assume_at_most(1, node.inputs[kData]->shape()[time_axis(node)]))
    return {};
  if (direction == "reverse") return run_forward(node, build, 0, true);
  Values results = run_forward(node, build, 0, false);
  const Values backward = run_forward(node, build, 1, true);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = build.concat({results[i], backward[i]}, time_axis(node) + (i == 0 ? 1 : 0), 2);
  return results;
}

Expr recurrent_work(const Node& node, Domain& /*domain*/) {
  return floor_div(gates_size(node), maximum(hidden_size(node), 1)) *
         (hidden_size(node) + node.inputs[kData]->shape()[2]);
}

// The gates of all steps are computed at once. Running backward takes reversed copies.
std::vector<Workspace> recurrent_workspace(const Node& node) {
  const Value& data = *node.inputs[kData];
  Shape widths = {node.inputs[kRecurrence]->shape()[0] * gates_size(node)};
  if (direction_of(node) != "forward") widths.insert(widths.end(), {data.shape()[2], hidden_size(node)});
  std::vector<Workspace> all;
  for (const Expr width : widths)
    all.push_back(
        {Workspace::Kind::kTemporary, {data.type(), Shape{data.shape()[0], data.shape()[1], width}}});
  return all;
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

}  // namespace

void register_recurrent(Registry& registry) {
  const std::string shared =
      " activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
      "hidden_size";
  registry.add({"GRU(6->2) layout linear_before_reset" + shared, "LSTM(8->3) input_forget layout" + shared,
                "RNN(6->2) layout" + shared},
               {.infer = infer_recurrent,
                .signature = recurrent_factors,
                .retile = retile_recurrent,
                .work = recurrent_work,
                .workspace = recurrent_workspace,
                .open = open_recurrent,
                .first_state = first_states,
                .magnitude = of_recurrent});
  // It quantises by the range of all steps and of the whole batch, so it cannot be cut.
  registry.add({"DynamicQuantizeLSTM(12->3) input_forget" + shared},
               {.infer = infer_recurrent,
                .traits = Operator::kFindsItsScale,
                .work = recurrent_work,
                .workspace = recurrent_workspace},
               kMicrosoftDomain);
}

}  // namespace onnxfit
