// A softmax with its masks as one form.
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

Values decompose_mask(const Node& node, Builder& build) {
  return {spell_out(build, Mask::of(&node).value(), node.inputs[0])};
}

Magnitude of_mask(const Estimate& estimate) {
  return probabilities(estimate.count(estimate.node.inputs[0]->shape().back()));
}

}  // namespace

Value* spell_out(Builder& build, const Mask& mask, Value* scores, Expr first_row, Value* token) {
  const Shape shape = scores->shape();
  const DataType type = scores->type();
  const auto select = [&](Value* condition, Value* a, Value* b) {
    Value* result = build.op("Where", {condition, a, b});
    result->fact.shape = shape;
    return result;
  };
  if (mask.bias != nullptr) scores = build.shaped("Add", {scores, mask.bias}, {}, shape);
  if (mask.keep != nullptr) {
    // A finite fill stays finite, so that a row of nothing else still has equal weights.
    const double fill = std::isinf(mask.fill) ? mask.fill : std::max(mask.fill, -largest_finite(type));
    scores = select(mask.keep, scores, build.real(type, fill));
  }
  if (mask.causal) {
    Value* later = later_keys(build, shape.at(shape.size() - 2), shape.back(), first_row, token);
    scores = select(later, build.real(type, -INFINITY), scores);
  }
  Value* weights = build.op("Softmax", {scores}, {{"axis", std::ssize(shape) - 1}});
  if (!mask.zeroes) return weights;
  Value* zero = build.real(type, 0);
  return select(build.op("IsNaN", {weights}), zero, weights);
}

Attributes attributes_of(const Mask& mask) {
  Attributes attributes;
  if (mask.keep != nullptr) attributes["fill"] = static_cast<float>(mask.fill);
  if (mask.causal) attributes["causal"] = int64_t{1};
  if (mask.zeroes) attributes["zeroes"] = int64_t{1};
  return attributes;
}

Mask mask_in(const Node& node, size_t first_operand) {
  return {node.input(first_operand), node.input(first_operand + 1), node.get<float>("fill", -INFINITY),
          node.get<int64_t>("causal") != 0, node.get<int64_t>("zeroes") != 0};
}

std::optional<Mask> Mask::of(const Node* node) {
  return is_form(node, "Mask") ? std::optional(mask_in(*node, 1)) : std::nullopt;
}

Value* Mask::emit(Builder& build, Value* scores) const {
  return emit_form(build, "Mask", {scores, bias, keep}, attributes_of(*this), scores->shape());
}

Value* later_keys(Builder& build, Expr rows, Expr columns, Expr first_row, Value* token) {
  Value* row = build.unsqueeze(build.range(first_row, rows, token), {1});
  return build.op("Greater", {build.range(0, columns), row});
}

void register_mask_form(Registry& registry) {
  registry.add({"Mask(3) causal fill zeroes"},
               {.infer = infer_same_shape,
                .decompose = decompose_mask,
                .magnitude = of_mask,
                .sensitivity = [](const Node&, size_t) { return Sensitivity::kLogits; }},
               kFormDomain);
}

}  // namespace onnxfit
