#include "rewrite/decompose.h"

#include <algorithm>

#include "analysis/inference.h"
#include "ops/operator.h"
#include "target/conformance.h"

namespace onnxfit {

std::vector<std::string> decompose(Model& model, Domain& domain,
                                   const std::function<bool(const Node&)>& wanted) {
  std::vector<std::string> replaced;
  for (Graph* graph : all_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      const auto rule = operator_of(node).decompose;
      const bool is_understood = node.output()->type() != DataType::kUndefined && node.input(0) != nullptr &&
                                 node.inputs[0]->fact.shape;
      Values results = rule != nullptr && is_understood && wanted(node) ? rule(node, build) : Values();
      if (!results.empty()) replaced.push_back(node.op);
      return results;
    });
  }
  if (!replaced.empty()) remove_unused(model.graph());
  return replaced;
}

std::vector<RewriteRecord> decompose_refused(Model& model, const Profile& profile, const Target& target) {
  const auto is_refused = [&](const Node& node) {
    const Operator& op = operator_of(node);
    return target.tensorrt && node.domain.empty() && op.decompose != nullptr && op.hidden == nullptr &&
           refusal_of(node, *target.tensorrt);
  };
  const auto has_refused = [&](const Graph* graph) {
    return std::ranges::any_of(graph->nodes, [&](const Node* node) { return is_refused(*node); });
  };
  std::vector<RewriteRecord> records;
  if (std::ranges::none_of(all_graphs(model.graph()), has_refused)) return records;
  Domain domain = infer(model, profile);
  for (const std::string& op : decompose(model, domain, is_refused))
    records.push_back({"decomposition", op + " spelled out for this parser"});
  return records;
}

}  // namespace onnxfit
