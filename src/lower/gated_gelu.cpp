#include "lower/gated_gelu.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "ops/forms/forms.h"
#include "raise/pattern.h"

namespace onnxfit {
namespace {

using namespace pattern;

Value* match(Value* result, Domain& domain) {
  Value* whole = nullptr;
  const Pattern gate = half_of(slot(whole), 1, false, domain);
  const Pattern gated([&](const Value* value, const Pattern::Rest& rest) {
    const std::optional<Gelu> gelu = Gelu::of(value->producer);
    return gelu && !gelu->by_tanh && gate(gelu->x, rest);
  });
  return product_of(1, {gated, half_of(slot(whole), 0, false, domain)}).matches(result) &&
                 whole->rank() == result->rank()
             ? whole
             : nullptr;
}

Value* emit_gated_gelu(Value* whole, const Shape& shape, Builder& build) {
  const Expr width = whole->shape().back();
  Values operands;
  for (size_t side = 0; side < 2 && arithmetic_of(whole->producer) == Operator::Arithmetic::kAdd; ++side) {
    const Values& terms = whole->producer->inputs;
    if (terms[side]->fact.shape == whole->shape() && terms[1 - side]->fact.shape == Shape{width})
      operands = {terms[side], terms[1 - side]};
  }
  if (operands.empty()) operands = {whole, build.filled(whole->type(), width.constant().value_or(0), 0)};
  if (whole->rank() != 3)
    operands[0] = build.reshape(operands[0], {1, product(dims_between(shape, 0, whole->rank() - 1)), width});
  build.model().opsets.try_emplace(kMicrosoftDomain, 1);
  return build.reshape(build.multiple("BiasSplitGelu", operands, {}, 1, kMicrosoftDomain)[0], shape);
}

}  // namespace

void fuse_gated_gelus(const Context& context, Graph& graph, const Target& target) {
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    Value* result = node.output();
    const bool applies = arithmetic_of(&node) == Operator::Arithmetic::kMultiply && shapes_known(node) &&
                         std::ranges::count(target.channels_last, result->type()) > 0;
    Value* whole = applies ? match(result, context.domain) : nullptr;
    if (whole == nullptr ||
        std::ranges::count(target.gated_gelu_widths, whole->shape().back().constant().value_or(-1)) == 0 ||
        elements_of(whole->fact, over_profile(context.domain)) > std::numeric_limits<int32_t>::max() ||
        !context.journal.admit(
            {"fusion", "fused a gated GELU into com.microsoft.BiasSplitGelu", Numerics::kReassociated}))
      return Values();
    return Values{emit_gated_gelu(whole, result->shape(), build)};
  });
}

}  // namespace onnxfit
