#include "stream/mapped.h"

#include <algorithm>

#include "ops/builder.h"

namespace onnxfit {

void keep_mapped(Model& model, Domain& domain, const Residency& residency) {
  const Constants constants(model);
  std::unordered_set<const Value*> streamed;
  for (const StreamableWeight& one : residency.streamed) streamed.insert(one.weight);
  const auto is_streamed = [&](const Value* value) {
    return std::ranges::any_of(constants.origins(value),
                               [&](const Value* weight) { return streamed.contains(weight); });
  };
  const bool before = std::exchange(domain.may_assume, false);
  for (Graph* graph : all_graphs(model.graph())) {
    Builder build(model, domain, *graph);
    for (Node* node : build.original()) {
      if (!constants.computes(*node) && std::ranges::any_of(node->inputs, is_streamed)) {
        Value* zero = build.zero_after({awaited_operand(*node, constants)});
        // As deep as Constants::is_near allows.
        const std::function<Value*(Value*)> late = [&](Value* value) {
          if (!is_streamed(value)) return value;
          if (value->initializer) {
            build.set_prefix(value->name + "/streamed");
            Value* view = build.after(value, zero);
            // ONNX Runtime would run a lone float16 node in float32, and widen its weight as it loads.
            return value->type() == DataType::kFloat16 ? build.after(view, zero) : view;
          }
          Values operands = value->producer->inputs;
          std::ranges::transform(operands, operands.begin(), late);
          return build.clone(*value->producer, operands, {value->shape()}).front();
        };
        std::ranges::transform(node->inputs, node->inputs.begin(), late);
      }
      build.keep(node);
    }
  }
  domain.may_assume = before;
  remove_unused(model.graph());
}

}  // namespace onnxfit
