// Operators with subgraphs. analysis/inference.cpp follows those, so they need no rule for their shapes.
#include <algorithm>
#include <ranges>

#include "ops/axes.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

bool is_reduction(const Node& node) { return node.domain.empty() && node.op.starts_with("Reduce"); }

// Whether the node can do all steps of a Scan at once, on operands that have them as a first axis.
bool takes_steps_as_axis(const Node& node) {
  const bool has_fixed_axes = node.input(1) == nullptr || node.inputs[1]->fact.constant_integers();
  return shapes_known(node) && node.outputs.size() == 1 && operator_of(node).infer != nullptr &&
         (has_trait(&node, Operator::kReshapes) || (is_reduction(node) && has_fixed_axes) ||
          // Dropout may be random.
          (has_trait(&node, Operator::kElementwise) && !node.is("Dropout")));
}

// `inputs` have the steps as a first axis where their rank says so.
Value* for_all_steps(const Node& node, Builder& build, Values inputs, Expr steps) {
  const auto has_steps = [&](size_t i) {
    return inputs[i] != nullptr && inputs[i]->rank() > node.inputs[i]->rank();
  };
  const Shape& own = node.output()->shape();
  const bool is_elementwise = has_trait(&node, Operator::kElementwise) && !node.is("CastLike");
  if (is_elementwise ? std::ranges::none_of(std::views::iota(size_t{0}, inputs.size()), has_steps)
                     : !has_steps(0))
    return build.clone(node, inputs, {own})[0];
  if (has_trait(&node, Operator::kReshapes)) return build.reshape(inputs[0], joined({steps}, own));
  if (is_reduction(node)) {
    const int rank = node.inputs[0]->rank();
    Integers axes = attribute_or_input(node, "axes", 1);
    if (axes.empty()) axes = axes_between(0, rank);
    for (int64_t& axis : axes) axis = axis_of(node, axis, rank) + 1;
    return build.reduce(node.op, inputs[0], axes, node.get<int64_t>("keepdims", 1) != 0);
  }
  for (size_t i = 0; i < inputs.size() && is_elementwise; ++i) {
    if (has_steps(i))
      inputs[i] = build.reshape(
          inputs[i], joined({steps}, padded_to_rank(node.inputs[i]->shape(), node.output()->rank())));
  }
  return build.clone(node, inputs, {joined({steps}, own)})[0];
}

// A Scan is a map if it hands its states on unchanged, as where scikit-learn's exporter measures distances.
bool is_map(const Node& scan, const Graph& body, size_t states, const Domain& domain) {
  for (size_t i = 0; i < states; ++i) {
    const Value* state = body.outputs.at(i);
    while (arithmetic_of(state->producer) == Operator::Arithmetic::kIdentity)
      state = state->producer->inputs[0];
    if (state != body.inputs.at(i)) return false;
  }
  for (const char* name :
       {"scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"}) {
    if (std::ranges::any_of(scan.get<Integers>(name), [](int64_t one) { return one != 0; })) return false;
  }
  const auto is_plain = [&](const Node* node) {
    const bool reduces_nothing = is_reduction(*node) && (node->get<int64_t>("noop_with_empty_axes") != 0 ||
                                                         node->inputs[0]->fact.shape == Shape());
    return takes_steps_as_axis(*node) && !reduces_nothing &&
           domain.depends_only_on_inputs(product(node->output()->shape()));
  };
  return std::ranges::all_of(body.nodes, is_plain);
}

Values open_scan(const Node& node, Builder& build) {
  const Graph& body = *node.get<Graph*>("body");
  const size_t states = node.inputs.size() - static_cast<size_t>(node.get<int64_t>("num_scan_inputs"));
  if (!is_map(node, body, states, build.domain())) return {};
  const Expr steps = node.inputs.back()->shape()[0];
  std::unordered_map<const Value*, Value*> outside;
  for (size_t i = 0; i < body.inputs.size(); ++i) outside[body.inputs[i]] = node.inputs[i];
  for (const Value* weight : body.initializers) outside.try_emplace(weight, build.copy_of(weight));
  const auto moved = [&](Value* value) { return outside.contains(value) ? outside.at(value) : value; };
  for (const Node* step : body.nodes) {
    Values inputs;
    std::ranges::transform(step->inputs, std::back_inserter(inputs), moved);
    outside[step->output()] = for_all_steps(*step, build, inputs, steps);
  }
  Values results(node.inputs.begin(), node.inputs.begin() + static_cast<int64_t>(states));
  for (Value* output : body.outputs | std::views::drop(states)) {
    // Two results may be one value, and each needs a name.
    Value* all = build.expand(moved(output), joined({steps}, output->shape()));
    results.push_back(build.op("Identity", {all}));
  }
  return results;
}

}  // namespace

void register_control_flow(Registry& registry) {
  registry.add({"If(1->N) else_branch then_branch", "Loop(N->N) body"}, {});
  registry.add({"Scan(N->N) body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                "scan_output_directions"},
               {.open = open_scan});
}

}  // namespace onnxfit
