#include "lower/fusable.h"

#include <algorithm>

#include "analysis/inference.h"
#include "analysis/sizes.h"
#include "cost/fusion.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

constexpr int kHeadAxis = 3;

Value* padded(Builder& build, Value* value, int64_t size) {
  Shape shape = value->shape();
  const int64_t more = size - std::exchange(shape[kHeadAxis], size).constant().value();
  return more == 0
             ? value
             : build.shaped("Pad", {value, build.integers(Integers{0, 0, 0, 0, 0, 0, 0, more})}, {}, shape);
}

}  // namespace

void make_attention_fusable(const Context& context, const Target& target, bool pads_all) {
  const auto respell = [&](const Node& node, Builder& build) {
    std::optional<Attention> attention = Attention::of(&node);
    if (!attention || std::ranges::count(target.runtime.fuses_attention, attention->query->type()) == 0 ||
        attention->softcap != 0)
      return Values();
    const Expr width = attention->value->shape()[kHeadAxis];
    const std::optional<int64_t> keys = fused_head_size(attention->key->shape()[kHeadAxis]);
    const std::optional<int64_t> values = fused_head_size(width);
    if (!keys || !values) return Values();
    const bool pads = attention->key->shape()[kHeadAxis] != *keys || width != *values;
    const Measure most = over_profile(context.domain);
    if (!(context.is_large(scores_of(node)) || (pads && pads_all)) ||
        !context.journal.admit(
            {.kind = "attention",
             .description = pads ? "padded attention's heads to a size that the runtime fuses"
                                 : "spelled attention as the runtime fuses it",
             .numerics = Numerics::kReassociated,
             .tensor = node.name,
             .elements_before = elements_of(attention->scores(), most),
             .elements_after = elements_of(node.output()->fact, most),
             .results = {node.name}}))
      return Values();
    attention->query = padded(build, attention->query, *keys);
    attention->key = padded(build, attention->key, *keys);
    attention->value = padded(build, attention->value, *values);
    attention->origin = Attention::Origin::kNone;
    return Values{build.slice(attention->emit(build), kHeadAxis, 0, width)};
  };
  for (Graph* graph : reachable_graphs(context.model.graph()))
    replace_nodes(context.model, context.domain, *graph, respell);
}

}  // namespace onnxfit
