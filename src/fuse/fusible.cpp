#include "fuse/fusible.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "lower/welds.h"
#include "ops/roles.h"

namespace onnxfit {

Fusible::Fusible(Model& model, Domain& domain)
    : model(model), domain(domain), before_quantization_(nodes_before_quantization(model.graph())) {
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value* input : graph->inputs) {
      if (input->fact.integers()) sizes_.insert(input);
    }
    for (const Node* node : graph->nodes) {
      const auto all = [&](const auto& holds) {
        return node->subgraphs().empty() && std::ranges::all_of(node->inputs, [&](const Value* input) {
                 return input == nullptr || holds(input);
               });
      };
      const bool is_of_sizes = has_trait(node, Operator::kMeasures)
                                   ? node->inputs[0]->producer == nullptr
                                   : all([&](const Value* one) { return is_size(one); });
      const bool is_folded = !node->inputs.empty() && all([&](const Value* one) { return is_constant(one); });
      for (const Value* output : node->outputs) {
        if (output != nullptr && is_of_sizes && output->fact.contents) sizes_.insert(output);
        if (is_folded) constants_.insert(output);
      }
    }
  }
}

bool Fusible::is_small_weight(const Value* value) const {
  return value->fact.contents && is_constant_weight(*value, model);
}

bool Fusible::is_quantized(const Node& node) const {
  return before_quantization_.contains(&node) || std::ranges::any_of(node.inputs, [](const Value* input) {
           return input != nullptr && has_trait(input->producer, Operator::kDequantizes);
         });
}

int64_t Fusible::elements(const Value* value) const { return elements_of(value->fact, over_profile(domain)); }

const Usage* Fusible::usage(Value* value) {
  const auto [entry, is_new] = usages_.try_emplace(value);
  if (is_new) entry->second = find_usage(*value);
  const std::optional<Usage>& usage = entry->second;
  return usage ? &*usage : nullptr;
}

std::optional<Usage> Fusible::find_usage(Value& value) {
  // Shape arithmetic stays on the host.
  if (value.fact.contents || domain.counts.contains(&value)) return std::nullopt;
  if (value.producer != nullptr && is_ahead_of_standard(*value.producer)) return std::nullopt;
  std::optional<Usage> usage = Lowering::usage_of(model, domain, value);
  if (!usage) return usage;
  const auto is_at_hand = [&](Expr size) {
    return std::ranges::all_of(symbols_in(size),
                               [&](Expr symbol) { return domain.source(symbol).value->producer == nullptr; });
  };
  const Values& inputs = value.producer->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const bool is_read = std::ranges::count(usage->reads, i, &Usage::Read::input) > 0;
    const Shape contents = inputs[i]->fact.integers().value_or(Shape());
    if ((!is_read && !is_size(inputs[i])) ||
        !std::ranges::all_of(joined(inputs[i]->shape(), contents), is_at_hand))
      return std::nullopt;
  }
  return std::ranges::all_of(value.shape(), is_at_hand) ? usage : std::nullopt;
}

}  // namespace onnxfit
