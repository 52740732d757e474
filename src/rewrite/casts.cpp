#include "rewrite/casts.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// Runtimes drop such nodes first.
bool may_vanish(const Node* node) {
  return has_trait(node, Operator::kConverts) || arithmetic_of(node) == Operator::Arithmetic::kIdentity;
}

// From a Transpose that moves the batch, into a matrix product.
bool enters_product(const Node& cast, const std::vector<Node*>& readers) {
  const Node* before = cast.inputs[0]->producer;
  while (may_vanish(before)) before = before->inputs[0]->producer;
  const auto contracts = [](const Node* reader) {
    return has_trait(reader, Operator::kContracts) || may_vanish(reader);
  };
  return has_trait(before, Operator::kPermutes) && cast.output()->rank() > 2 &&
         before->get<Integers>("perm", {1}).at(0) != 0 && std::ranges::any_of(readers, contracts);
}

// From a wider type, into a layer norm that is spelled out.
bool enters_norm(const Node& cast, const std::vector<Node*>& readers) {
  const auto is_read_by = [&](Operator::Arithmetic kind) {
    return std::ranges::any_of(readers, [&](const Node* reader) { return arithmetic_of(reader) == kind; });
  };
  return bit_width(cast.output()->type()) < bit_width(cast.inputs[0]->type()) &&
         is_read_by(Operator::Arithmetic::kMean) && is_read_by(Operator::Arithmetic::kSubtract);
}

}  // namespace

void fence_casts(Model& model, Domain& domain) {
  for (Graph* graph : all_graphs(model.graph())) {
    const Uses uses(*graph);
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      if (!has_trait(&node, Operator::kConverts) || !shapes_known(node) || node.output()->rank() == 0)
        return Values();
      const std::vector<Node*>& readers = uses.of(node.output());
      if (!enters_product(node, readers) && !enters_norm(node, readers)) return Values();
      const Shape& shape = node.output()->shape();
      Value* cast = build.clone(node, node.inputs, {shape})[0];
      return Values{build.shaped("Reshape", {cast, build.integers(Integers(shape.size()))}, {}, shape)};
    });
  }
}

}  // namespace onnxfit
