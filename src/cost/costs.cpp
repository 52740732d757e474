#include "cost/costs.h"

#include <algorithm>

#include "cost/fusion.h"

namespace onnxfit {
namespace {

bool avoids_scores(const Target& target, const Node& node) {
  const DataType type = node.output()->type();
  if (!node.domain.empty())
    return node.domain == kMicrosoftDomain &&
           std::ranges::count(target.runtime.scoreless_attention, type) > 0;
  const auto takes = [&](const FusedAttention& form) {
    return form.form == FusedAttention::Form::kStandard && std::ranges::count(form.types, type) > 0;
  };
  return std::ranges::any_of(target.attention, takes) ||
         std::ranges::any_of(target.attention_on_request, takes);
}

int64_t counted(int64_t bytes) { return bytes == kUnbounded ? 0 : std::min(bytes, kMostCountedBytes); }

}  // namespace

std::vector<Workspace> workspaces_in(const Target& target, const Node& node) {
  if (target.runtime.workspaces.empty()) return {};
  std::vector<Workspace> all = workspace_of(node);
  std::erase_if(all, [&](const Workspace& one) {
    return std::ranges::count(target.runtime.workspaces, one.kind) == 0 ||
           (one.is_scores() && avoids_scores(target, node));
  });
  return all;
}

bool holds_scores(const Target& target, const Node& node) {
  return std::ranges::any_of(workspaces_in(target, node), &Workspace::is_scores);
}

std::string LimitedWorkspace::name(const Node& node) const {
  return node.output()->name + (is_scores() ? " (scores)" : " (workspace)");
}

std::vector<LimitedWorkspace> limited_workspaces(const Limits& limits, const Node& node) {
  std::vector<LimitedWorkspace> all;
  for (Workspace& one : workspaces_in(limits.target, node)) {
    // A plain copy is over the limit only if its original is.
    const auto is_copied = [&](const Value* value) {
      return value != nullptr && value->type() == one.fact.type && value->fact.shape == one.fact.shape;
    };
    const int64_t limit =
        one.is_scores() ? limits.element_limit(node.op, one.fact.type) : limits.buffer_limit(one.fact.type);
    if (one.is_scores() || (limit != kUnbounded && std::ranges::none_of(node.inputs, is_copied) &&
                            std::ranges::none_of(node.outputs, is_copied)))
      all.push_back({std::move(one), limit});
  }
  return all;
}

Costs::Costs(const Graph& graph, const Target& target)
    : target_(target),
      runtime_(target.runtime),
      ends_(graph.outputs.begin(), graph.outputs.end()),
      scores_(fused_scores(graph, runtime_.fuses_attention)) {
  if (runtime_.repacks_weights) repacked_ = repacked_convolutions(graph);
  if (!runtime_.fuses_elementwise) return;
  elements_ = fused_elements(graph);
  for (const Node* node : graph.nodes) {
    if (!has_trait(node, Operator::kRearranges) && !is_fused(node->output()))
      read_as_they_are_.insert(node->inputs.begin(), node->inputs.end());
  }
  ends_.insert(graph.inputs.begin(), graph.inputs.end());
}

bool Costs::is_widened(const Value* value) const {
  return runtime_.widens_float16 && value != nullptr && value->type() == DataType::kFloat16;
}

bool Costs::is_view(const Node& node) const {
  return runtime_.views && has_trait(&node, Operator::kReshapes) && node.input(0) != nullptr &&
         node.output() != nullptr && !ends_.contains(node.output()) && !is_widened(node.output());
}

int64_t Costs::bytes(const Value* value, const Measure& measure) const {
  if (is_fused(value)) return 0;
  return ends_.contains(value) ? counted(bytes_of(value->fact, measure)) : bytes(value->fact, measure);
}

int64_t Costs::bytes(const Fact& fact, const Measure& measure) const {
  return counted(bytes_of(fact, measure)) *
         (runtime_.widens_float16 && fact.type == DataType::kFloat16 ? 2 : 1);
}

std::vector<Workspace> Costs::workspaces(const Node& node) const {
  std::vector<Workspace> all = workspaces_in(target_, node);
  // A kernel that is fused can write any layout, so only an operand that is needed in two is copied.
  if (runtime_.fuses_elementwise && !all.empty() && all.front().kind == Workspace::Kind::kLayout)
    all.resize(read_as_they_are_.contains(node.inputs[0]) ? 1 : 0);
  if (!runtime_.widens_float16 || has_trait(&node, Operator::kMeasures)) return all;
  for (const Values* side : {&node.inputs, &node.outputs}) {
    for (const Value* value : *side) {
      // A node that only moves elements has a kernel for 16 bits, and casts stand on both of its sides.
      const bool is_cast =
          is_widened(value) && !value->initializer &&
          (ends_.contains(value) || (value == node.output() && has_trait(&node, Operator::kMoves)));
      if (is_cast) all.push_back({Workspace::Kind::kTemporary, value->fact});
    }
  }
  return all;
}

double Costs::seconds(const Node& node, const Measure& measure, Domain& domain) const {
  const Operator& op = operator_of(node);
  if ((op.traits & (Operator::kReshapes | Operator::kMeasures)) != 0) return 0;
  double moved = 0;
  for (const Values* side : {&node.inputs, &node.outputs}) {
    for (const Value* value : *side)
      moved += value != nullptr ? static_cast<double>(bytes(value, measure)) : 0;
  }
  for (const Workspace& workspace : workspaces_in(target_, node))
    moved += workspace.is_scores() ? 4 * static_cast<double>(bytes(workspace.fact, measure)) : 0;
  if (op.work == nullptr || !shapes_known(node)) return seconds_to_move(moved);
  const auto count = [](int64_t number) {
    return static_cast<double>(std::max<int64_t>(counted(number), 0));
  };
  return seconds_to_move(moved) + count(elements_of(node.output()->fact, measure)) *
                                      count(measure(op.work(node, domain))) /
                                      static_cast<double>(runtime_.multiply_adds_per_second);
}

}  // namespace onnxfit
