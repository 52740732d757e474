#include "lower/welds.h"

#include <algorithm>
#include <ranges>

#include "analysis/inference.h"
#include "ops/forms/forms.h"
#include "raise/fusions.h"

namespace onnxfit {
namespace {

// A longer row may have to be cut itself.
constexpr int64_t kLongestRow = 1 << 16;
// A weld that multiplies nothing takes about as long as this many multiply-adds for each element.
constexpr int64_t kLeastWork = 32;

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
      // Only a norm has a rule for its tiles and is still cloned along a map.
      const Operator& op = operator_of(*node);
      if (found == factors.end() || (op.retile != nullptr && op.fold.step == nullptr)) return std::nullopt;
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

// Gives a tile's sizes names, so that a runtime sees which of them are equal.
void name_sizes(Value& tile) {
  if (tile.declaration || tile.producer == nullptr) return;
  std::vector<Declaration::Dim> dims;
  for (const Expr size : tile.shape())
    dims.push_back({size.constant().value_or(-1), size.constant() ? "" : "onnxfit/" + size.str()});
  tile.declaration = Declaration{tile.type(), dims};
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
  const std::vector<Fusion> fusions = find_fusions(model, domain);
  const std::unordered_set<const Node*> before = nodes_before_quantization(model.graph());
  std::unordered_map<const Node*, Fusion> by_last;
  for (const Fusion& nodes : fusions) {
    if (before.contains(nodes.front())) by_last.try_emplace(nodes.front(), nodes);
  }

  for (Graph* graph : reachable_graphs(model.graph())) {
    const Uses uses(*graph);
    std::unordered_map<const Node*, size_t> positions;
    for (const Node* node : graph->nodes) positions.emplace(node, positions.size());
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
        if (one == group.nodes.front() && arithmetic_of(one) == Operator::Arithmetic::kAdd &&
            inputs.size() == 2 && look_alike(*one->inputs[0], *one->inputs[1]) &&
            !constant_dims(inputs[0]->shape())) {
          for (Value* input : inputs) name_sizes(*input);
        }
        result = own[one->output()] = build.clone(*one, inputs)[0];
      }
      return Values{result};
    });
  }
}

}  // namespace onnxfit
