#include "rewrite/decompose.h"

#include <algorithm>

#include "analysis/inference.h"
#include "cost/costs.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

bool has_sizes(const Node& node) {
  const auto is_known = [](const Value* value) {
    return value == nullptr || value->fact.shape || value->fact.pieces;
  };
  const auto is_derived = [&](const Value* value) {
    return is_known(value) && (value == nullptr || !value->fact.declared);
  };
  return node.input(0) != nullptr && std::ranges::all_of(node.inputs, is_known) &&
         std::ranges::all_of(node.outputs, is_derived);
}

bool is_large(const Context& context, const Node& node, const Target& target) {
  const auto is_too_large = [&](const Value* value) {
    if (value == nullptr) return false;
    // The tensors of a sequence count as one.
    const auto& pieces = value->fact.pieces;
    return context.is_too_large(pieces ? Value{.fact = {pieces->type, pieces->shape}} : *value);
  };
  const auto is_large_inside = [&](const Workspace& workspace) {
    return context.is_too_large({.producer = node.output()->producer, .fact = workspace.fact});
  };
  return is_too_large(node.inputs[0]) || std::ranges::any_of(node.outputs, is_too_large) ||
         std::ranges::any_of(workspaces_in(target, node), is_large_inside);
}

}  // namespace

void open_large_nodes(const Context& context, const Target& target) {
  bool has_changed = false;
  for (Graph* graph : reachable_graphs(context.model.graph())) {
    has_changed |=
        replace_nodes(context.model, context.domain, *graph, [&](const Node& node, Builder& build) {
          const auto open = operator_of(node).open;
          if (open == nullptr || !has_sizes(node)) return Values();
          // What only TensorRT cannot take in tiles must be in none, however small it is.
          const bool applies = has_trait(&node, Operator::kOpensForTensorrt)
                                   ? target.tensorrt.has_value()
                                   : is_large(context, node, target);
          return applies ? open(node, build) : Values();
        });
  }
  if (has_changed) remove_unused(context.model.graph());
}

std::vector<std::string> decompose(Model& model, Domain& domain,
                                   const std::function<bool(const Node&)>& wanted,
                                   const std::function<void(const Node&)>& replaced) {
  std::vector<std::string> names;
  for (Graph* graph : all_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      const auto rule = operator_of(node).decompose;
      const bool is_understood = node.output()->type() != DataType::kUndefined && node.input(0) != nullptr &&
                                 node.inputs[0]->fact.shape;
      Values results = rule != nullptr && is_understood && wanted(node) ? rule(node, build) : Values();
      if (results.empty()) return results;
      names.push_back(node.op);
      replaced(node);
      return results;
    });
  }
  if (!names.empty()) remove_unused(model.graph());
  return names;
}

}  // namespace onnxfit
