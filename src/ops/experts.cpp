// ONNX Runtime's mixtures of experts. Each token is routed by itself.
#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr size_t kRouting = 1;
constexpr size_t kMixing = 14;  // of the quantised operator
// Each thread dequantises one expert at a time. How many threads there are is not known.
constexpr int64_t kExpertsAtOnce = 8;

bool has_quantized_experts(const Node& node) { return node.op == "QMoE"; }

Signature expert_factors(const Node& node, Domain& /*domain*/) {
  if (node.inputs[0]->rank() != 2) return {};
  Factor tokens = map_factor({0}, {0});
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const bool has_tokens = node.inputs[i] != nullptr && (i == kRouting || i == kMixing);
    if (has_tokens &&
        (node.inputs[i]->rank() != 2 || node.inputs[i]->shape()[0] != node.inputs[0]->shape()[0]))
      return {};
    tokens.inputs.push_back(has_tokens ? 0 : kNoAxis);
  }
  return {tokens};
}

// The routing has one axis for all tokens, so the data gets one too.
Values open_experts(const Node& node, Builder& build) {
  const Shape shape = node.inputs[0]->shape();
  if (shape.size() != 3) return {};
  Values inputs = node.inputs;
  const Shape rows = {shape[0] * shape[1], shape[2]};
  inputs[0] = build.reshape(inputs[0], rows);
  return {build.reshape(build.clone(node, inputs, {rows})[0], shape)};
}

void infer_experts(Infer& infer) {
  infer.set(infer.shape(0, 2));
  infer.shape(2, 3);
  for (const size_t input : {kRouting, kMixing}) {
    if (infer.has(input) && infer.rank(0) == 2)
      infer.tie_namesakes(infer.shape(0)[0], infer.shape(input, 1)[0]);
  }
}

// Of the first layer's result, which is no narrower than the second one's operand.
Expr inner_width(const Node& node) {
  const Shape& weights = node.inputs[2]->shape();
  const bool has_gate = node.input(has_quantized_experts(node) ? 8 : 6) != nullptr;
  // Older files have the weights transposed.
  const bool is_transposed = weights[1] == node.output()->shape().back();
  return (is_transposed ? weights[2] * (has_quantized_experts(node) ? 2 : 1) : weights[1]) *
         (has_gate ? 2 : 1);
}

Expr chosen_experts(const Node& node) {
  return positive(node, "number of chosen experts", node.get<int64_t>("k", 1));
}

// A row of operands and results for each token and each of its experts.
std::vector<Workspace> expert_workspace(const Node& node) {
  Shape rows = node.output()->shape();
  const Expr hidden = rows.back();
  rows.back() = chosen_experts(node) * 2 * (hidden + inner_width(node));
  std::vector<Workspace> all = {{Workspace::Kind::kTemporary, {DataType::kFloat, rows}}};
  if (has_quantized_experts(node)) {
    all.push_back({Workspace::Kind::kTemporary,
                   {DataType::kFloat, Shape{minimum(node.inputs[2]->shape()[0], kExpertsAtOnce), 2 * hidden,
                                            inner_width(node)}}});
  }
  return all;
}

}  // namespace

void register_experts(Registry& registry) {
  const std::string shared =
      " activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
      "swiglu_limit "
      "swiglu_limit_after_activation use_sparse_mixer";
  registry.add(
      {"MoE(8)" + shared,
       "QMoE(15) accuracy_level block_size expert_weight_bits quant_type=int weights_prepacked" + shared},
      {.infer = infer_experts,
       .signature = expert_factors,
       .work = [](const Node& node, Domain&) { return 2 * chosen_experts(node) * inner_width(node); },
       .workspace = expert_workspace,
       .open = open_experts},
      kMicrosoftDomain);
}

}  // namespace onnxfit
