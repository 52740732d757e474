#include "rewrite/shapes.h"

#include <algorithm>

#include "analysis/inference.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

bool is_shape_arithmetic(const Node& node, const Domain& domain) {
  return node.subgraphs().empty() && std::ranges::all_of(node.outputs, [&](const Value* output) {
           return output != nullptr && !domain.counts.contains(output) && output->fact.integers() &&
                  (output->type() == DataType::kInt64 || output->type() == DataType::kInt32 ||
                   output->type() == DataType::kBool);
         });
}

Value* recomputed(Builder& build, const Value& value) {
  const Shape contents = value.fact.integers().value_or(Shape());
  const std::optional<Integers> constants = constant_dims(contents);
  if (constants && (value.rank() != 1 || value.type() != DataType::kInt64)) {
    return build.constant(
        Tensor::of_integers(value.type(), constant_dims(value.shape()).value_or(Integers()), *constants));
  }
  Value* fresh = value.rank() == 0 ? build.scalar(contents.at(0))
                                   : build.reshape(build.integers(contents), value.shape());
  fresh = build.cast(fresh, value.type());
  fresh->fact = value.fact;
  return fresh;
}

// For each size that a runtime has only while it runs, a dimension that it waits for.
std::unordered_map<const Value*, Expr> late_sizes(const Graph& graph, const Domain& domain) {
  std::unordered_map<const Value*, Expr> late;
  for (const Node* node : graph.nodes) {
    if (!is_shape_arithmetic(*node, domain)) continue;
    for (const Value* input : node->inputs) {
      if (const auto found = late.find(input); found != late.end())
        late.emplace(node->output(), found->second);
    }
    if (!has_trait(node, Operator::kMeasures)) continue;
    for (const Expr dim : node->inputs[0]->fact.shape.value_or(Shape())) {
      if (!dim.constant() && domain.depends_only_on_inputs(dim)) late.emplace(node->output(), dim);
    }
  }
  return late;
}

void detach_graph(Model& model, Domain& domain, Graph& graph, bool keeps_factors_late) {
  const auto late = keeps_factors_late ? late_sizes(graph, domain) : std::unordered_map<const Value*, Expr>();
  std::unordered_set<const Value*> needed(graph.outputs.begin(), graph.outputs.end());
  std::unordered_set<const Value*> named = needed;
  for (const Node* node : graph.nodes) {
    if (is_shape_arithmetic(*node, domain)) continue;
    const Values read = values_read(*node);
    needed.insert(read.begin(), read.end());
    if (!node->subgraphs().empty()) named.insert(read.begin(), read.end());
  }
  Builder build(model, domain, graph);
  std::unordered_map<const Value*, Value*> replacements;
  for (Node* node : build.original()) {
    if (!is_shape_arithmetic(*node, domain)) {
      const auto wait = late.find(node->input(0));
      for (Value*& input : node->inputs) {
        if (const auto found = replacements.find(input); found != replacements.end()) input = found->second;
      }
      if (wait != late.end() && has_trait(node, Operator::kConverts) && node->inputs[0]->initializer &&
          node->inputs[0]->type() == DataType::kInt64)
        node->inputs[0] =
            build.after(node->inputs[0], build.op("Mul", {build.integer(0), build.integer(wait->second)}));
      build.keep(node);
      continue;
    }
    for (Value* output : node->outputs) {
      if (!needed.contains(output)) continue;
      Value* fresh = recomputed(build, *output);
      if (named.contains(output)) {
        build.define(output, fresh);
      } else {
        replacements[output] = fresh;
      }
    }
  }
}

}  // namespace

void detach_shapes(Model& model, Domain& domain, bool keeps_factors_late) {
  for (Graph* graph : reachable_graphs(model.graph()))
    detach_graph(model, domain, *graph, keeps_factors_late);
  remove_unused(model.graph());
}

void declare_body_results(Model& model) {
  for (Graph* body : reachable_graphs(model.graph())) {
    if (body == &model.graph() || body->inputs.empty()) continue;
    for (Value* result : body->outputs) {
      if (!result->fact.shape || result->type() == DataType::kUndefined || result->producer == nullptr)
        continue;
      Declaration& declared = result->declaration ? *result->declaration : result->declaration.emplace();
      declared.type = result->type();
      if (!declared.dims || std::ssize(*declared.dims) != result->rank())
        declared.dims.emplace(result->rank());
      for (int axis = 0; axis < result->rank(); ++axis) {
        if (const auto size = result->shape()[axis].constant()) (*declared.dims)[axis] = {*size};
      }
    }
  }
}

}  // namespace onnxfit
