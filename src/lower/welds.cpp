#include "lower/welds.h"

#include <algorithm>
#include <ranges>

#include "analysis/inference.h"
#include "ops/forms/forms.h"
#include "raise/raise.h"

namespace onnxfit {
namespace {

using enum Operator::Arithmetic;
using Nodes = std::vector<const Node*>;  // the one that gives the result is first

// A longer row may have to be cut itself.
constexpr int64_t kLongestRow = 1 << 16;
// A weld that multiplies nothing takes about as long as this many multiply-adds for each element.
constexpr int64_t kLeastWork = 32;

std::vector<Nodes> spellings_of_forms(Model& model, Domain& domain) {
  Spellings spellings = raise_forms(model, domain);
  std::vector<Nodes> all;
  for (auto& [form, nodes] : spellings.replaced(model)) {
    if (!Norm::of(form) && !Gelu::of(form)) continue;
    std::erase_if(nodes, [](const Node* node) { return node->domain == kFormDomain; });
    all.push_back(std::move(nodes));
  }
  spellings.restore(model, [](const Node&, const Node&) { return false; });
  return all;
}

bool is_binary(const Node* node, Operator::Arithmetic kind) {
  return arithmetic_of(node) == kind && node->inputs.size() == 2;
}

// MatMulInteger, its Cast, the product with the two scales, and perhaps a bias.
Nodes dequantized_product(const Node& node, const Uses& uses) {
  const Node* cast = uses.only(node.output());
  const Node* scaled = has_trait(cast, Operator::kConverts) ? uses.only(cast->output()) : nullptr;
  if (!is_binary(scaled, kMultiply)) return {};
  const Node* scales = scaled->inputs[scaled->inputs[0] == cast->output() ? 1 : 0]->producer;
  if (!is_binary(scales, kMultiply)) return {};
  Nodes nodes = {scaled, scales, cast, &node};
  const Node* biased = uses.only(scaled->output());
  const auto is_weight = [](const Value* value) { return value->initializer.has_value(); };
  if (is_binary(biased, kAdd) && std::ranges::any_of(biased->inputs, is_weight))
    nodes.insert(nodes.begin(), biased);
  return nodes;
}

bool scales_by_constant(const Node* node) {
  const auto is_scalar = [&](size_t input) {
    return node->inputs[input]->fact.constant_scalar().has_value();
  };
  return (is_binary(node, kMultiply) && (is_scalar(0) || is_scalar(1))) ||
         (is_binary(node, kDivide) && is_scalar(1));
}

// A MatMul, and the constants that scale its operands or its result.
Nodes scaled_product(const Node& node, const Uses& uses) {
  Nodes nodes = {&node};
  if (const Node* after = uses.only(node.output()); scales_by_constant(after))
    nodes.insert(nodes.begin(), after);
  for (const Value* input : node.inputs) {
    if (scales_by_constant(input->producer) && uses.only(input) == &node) nodes.push_back(input->producer);
  }
  return nodes;
}

// x * Sigmoid(x), or x * Sigmoid(x * constant).
Nodes sigmoid_gate(const Node& node, const Uses& uses) {
  const Node* gate = uses.only(node.output());
  if (!is_binary(gate, kMultiply)) return {};
  if (std::ranges::count(gate->inputs, node.inputs[0]) > 0) return {gate, &node};
  const Node* scale = node.inputs[0]->producer;
  return scales_by_constant(scale) &&
                 std::ranges::find_first_of(scale->inputs, gate->inputs) != scale->inputs.end()
             ? Nodes{gate, &node, scale}
             : Nodes();
}

// What runtimes fuse around this node, besides the forms.
Nodes fused_around(const Node& node, const Uses& uses) {
  if (!shapes_known(node)) return {};
  if (node.is("MatMulInteger")) return dequantized_product(node, uses);
  if (node.is("MatMul")) return scaled_product(node, uses);
  return node.is("Sigmoid") ? sigmoid_gate(node, uses) : Nodes();
}

// How a cut of this axis of the last node's result reaches the operands, if each node is a plain map along
// it.
std::optional<Factor> factor_through(const std::vector<Node*>& nodes, const Values& operands, int axis,
                                     Domain& domain) {
  std::unordered_map<const Value*, int> axes = {{nodes.back()->output(), axis}};
  for (const Node* node : nodes | std::views::reverse) {
    Factor own;
    if (const int wanted = axes.at(node->output()); wanted != kNoAxis) {
      const Signature factors = signature_of(*node, domain);
      const auto found = std::ranges::find_if(factors, [&](const Factor& one) {
        return one.kind == Factor::Kind::kMap && !one.positional && one.output() == wanted;
      });
      if (found == factors.end() || operator_of(*node).retile != nullptr) return std::nullopt;
      own = *found;
    }
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] != nullptr &&
          axes.try_emplace(node->inputs[i], own.input(i)).first->second != own.input(i))
        return std::nullopt;
    }
  }
  Factor factor = map_factor({}, {axis});
  for (const Value* operand : operands) factor.inputs.push_back(axes.at(operand));
  return factor;
}

// Nothing if another node reads what lies between them, or if they are not worth cutting as one.
std::optional<Weld> weld_of(const std::vector<Node*>& nodes, const Uses& uses, Domain& domain) {
  const auto is_inside = [&](const Node* node) { return std::ranges::count(nodes, node) > 0; };
  Weld weld{.result = nodes.back()->output(), .work = kLeastWork};
  for (const Node* node : nodes) {
    if (!shapes_known(*node) || node->outputs.size() != 1) return std::nullopt;
    const std::vector<Node*>& readers = uses.of(node->output());
    if (node != nodes.back() &&
        (uses.is_output(node->output()) || readers.empty() || !std::ranges::all_of(readers, is_inside)))
      return std::nullopt;
    for (Value* input : node->inputs) {
      if (input != nullptr && !is_inside(input->producer) && std::ranges::count(weld.operands, input) == 0)
        weld.operands.push_back(input);
    }
    if (const auto work = operator_of(*node).work) weld.work = domain.ranges().upper(work(*node, domain));
  }
  Expr row = 1;
  for (int axis = 0; axis < weld.result->rank(); ++axis) {
    const std::optional<Factor> factor = factor_through(nodes, weld.operands, axis, domain);
    factor ? weld.factors.push_back(*factor) : void(row = row * weld.result->shape()[axis]);
  }
  const bool is_short = row.constant().value_or(kUnbounded) <= kLongestRow && weld.work <= kLongestRow;
  return is_short && !weld.factors.empty() ? std::optional(weld) : std::nullopt;
}

}  // namespace

std::unordered_set<const Node*> nodes_before_quantization(const Graph& main) {
  std::unordered_set<const Node*> found;
  std::vector<const Node*> pending;
  const auto reach = [&](const Value* value) {
    if (value != nullptr && value->producer != nullptr && found.insert(value->producer).second)
      pending.push_back(value->producer);
  };
  for (const Graph* graph : all_graphs(main)) {
    for (const Node* node : graph->nodes) {
      if (has_trait(node, Operator::kQuantizes | Operator::kFindsItsScale)) reach(node->input(0));
    }
  }
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    std::ranges::for_each(node->inputs, reach);
    for (const Graph* body : node->subgraphs()) std::ranges::for_each(body->outputs, reach);
  }
  return found;
}

void Welds::make(Model& model, Domain& domain) {
  if (nodes_before_quantization(model.graph()).empty()) return;
  const std::vector<Nodes> spelled = spellings_of_forms(model, domain);
  const std::unordered_set<const Node*> before = nodes_before_quantization(model.graph());
  std::unordered_map<const Node*, Nodes> by_last;
  const auto consider = [&](const Nodes& nodes) {
    if (nodes.size() > 1 && before.contains(nodes.front())) by_last.try_emplace(nodes.front(), nodes);
  };
  std::ranges::for_each(spelled, consider);

  for (Graph* graph : reachable_graphs(model.graph())) {
    const Uses uses(*graph);
    std::unordered_map<const Node*, size_t> positions;
    for (const Node* node : graph->nodes) {
      positions.emplace(node, positions.size());
      consider(fused_around(*node, uses));
    }
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      const auto found = by_last.find(&node);
      if (found == by_last.end()) return Values();
      std::map<size_t, Node*> ordered;
      for (const Node* one : found->second) {
        // A node of another weld no longer gives its result.
        if (!positions.contains(one) || one->output()->producer != one) return Values();
        ordered[positions.at(one)] = one->output()->producer;
      }
      Group group;
      std::ranges::copy(ordered | std::views::values, std::back_inserter(group.nodes));
      std::optional<Weld> weld = weld_of(group.nodes, uses, domain);
      if (!weld) return Values();
      weld->index = std::ssize(groups_);
      group.operands = weld->operands;
      groups_.push_back(std::move(group));
      return Values{weld->emit(build)};
    });
  }
  remove_unused(model.graph());
}

void Welds::open(Model& model, Domain& domain) const {
  if (groups_.empty()) return;
  for (Graph* graph : all_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      if (!is_form(&node, "Weld")) return Values();
      const Group& group = groups_.at(node.get<int64_t>("index"));
      std::unordered_map<const Value*, Value*> own = {{nullptr, nullptr}};
      for (size_t i = 0; i < node.inputs.size(); ++i) own[group.operands[i]] = node.inputs[i];
      Value* result = nullptr;
      for (const Node* one : group.nodes) {
        Values inputs;
        for (const Value* input : one->inputs) inputs.push_back(own.at(input));
        result = own[one->output()] = build.clone(*one, inputs)[0];
      }
      return Values{result};
    });
  }
}

}  // namespace onnxfit
