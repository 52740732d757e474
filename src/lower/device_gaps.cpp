#include "lower/device_gaps.h"

#include <algorithm>

#include "analysis/inference.h"
#include "analysis/sizes.h"
#include "ops/operator.h"
#include "ops/roles.h"
#include "rewrite/decompose.h"

namespace onnxfit {
namespace {

// Copying fewer elements takes no longer than launching a kernel.
constexpr int64_t kLeastWorthBridging = 1 << 16;

enum class Gap : uint8_t { kNone, kOperator, kOpset, kType };

Gap gap_of(const Node& node, const Model& model, const Domain& domain, const DeviceGaps& gaps) {
  const auto is_large = [&](const Value* value) {
    return value != nullptr && value->fact.shape &&
           elements_of(value->fact, over_profile(domain)) >= kLeastWorthBridging;
  };
  const auto is_weight = [&](const Value* value) {
    return value == nullptr || is_constant_weight(*value, model);
  };
  const Value* data = node.input(typed_operand(node));
  if (!node.domain.empty() || data == nullptr || std::ranges::all_of(node.inputs, is_weight) ||
      (!is_large(data) && !is_large(node.output())))
    return Gap::kNone;
  if (std::ranges::count(gaps.absent, node.op) > 0) return Gap::kOperator;
  if (const auto newest = gaps.max_opset.find(node.op);
      newest != gaps.max_opset.end() && node.opset > newest->second)
    return Gap::kOpset;
  const auto lacking = gaps.types.find(to_string(data->type()));
  return lacking != gaps.types.end() && std::ranges::count(lacking->second, node.op) > 0 ? Gap::kType
                                                                                         : Gap::kNone;
}

// Float32 holds each narrow type exactly, but only picking and comparing leave integers whole.
bool may_widen(const Node& node) {
  const Operator& op = operator_of(node);
  const Value* result = node.output();
  return shapes_known(node) &&
         (is_floating(node.inputs[typed_operand(node)]->type()) ||
          (op.traits & (Operator::kMoves | Operator::kClamps)) != 0 || op.fold.exact ||
          ((op.traits & Operator::kElementwise) != 0 && result->type() == DataType::kBool));
}

Values in_float32(const Node& node, Builder& build) {
  const size_t first = typed_operand(node);
  const DataType type = node.inputs[first]->type();
  Values inputs = node.inputs;
  for (Value*& input : std::span(inputs).subspan(first)) {
    if (input != nullptr && input->type() == type) input = build.cast(input, DataType::kFloat);
  }
  Values results = build.clone(node, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i] == nullptr) continue;
    results[i]->fact.shape = node.outputs[i]->shape();
    results[i] = build.cast(results[i], node.outputs[i]->type());
  }
  return results;
}

}  // namespace

void bridge_device_gaps(const Context& context, const Target& target) {
  const auto gap = [&](const Node& node) {
    return context.journal.remaining() > 0 ? gap_of(node, context.model, context.domain, target.device_gaps)
                                           : Gap::kNone;
  };
  const auto note = [&](const Node& node, const char* what) {
    context.journal.admit({"decomposition", fmt::format("{} {}, to keep it on the device", node.op, what),
                           Numerics::kReassociated});
  };
  decompose(
      context.model, context.domain,
      [&](const Node& node) { return gap(node) == Gap::kOperator || gap(node) == Gap::kOpset; },
      [&](const Node& node) { note(node, "spelled out"); });
  for (Graph* graph : reachable_graphs(context.model.graph())) {
    replace_nodes(context.model, context.domain, *graph, [&](const Node& node, Builder& build) {
      if (gap(node) != Gap::kType || !may_widen(node)) return Values();
      note(node, "computed in float32");
      return in_float32(node, build);
    });
  }
}

std::vector<std::string> left_to_the_host(const Model& model, const Domain& domain, const Target& target) {
  std::vector<std::string> all;
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Node* node : graph->nodes) {
      const Gap gap = gap_of(*node, model, domain, target.device_gaps);
      if (gap == Gap::kOperator) all.push_back(node->describe() + " has no kernel");
      if (gap == Gap::kType)
        all.push_back(fmt::format("{} has no kernel for {}", node->describe(),
                                  to_string(node->inputs[typed_operand(*node)]->type())));
      if (gap == Gap::kOpset)
        all.push_back(fmt::format("{} has a kernel up to opset {}, and the model has {}", node->describe(),
                                  target.device_gaps.max_opset.at(node->op), node->opset));
    }
  }
  return all;
}

}  // namespace onnxfit
