#include "rewrite/decompose.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {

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
