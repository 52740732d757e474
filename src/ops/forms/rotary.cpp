// The rotation of a rotary position embedding as one form.
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

Value* pairs_of(Builder& build, Value* first, Value* second, bool interleaved) {
  const int last = first->rank() - 1;
  Shape shape = first->shape();
  shape.back() = shape.back() * 2;
  if (!interleaved) return build.concat({first, second}, last, shape.back());
  const auto column = [&](Value* value) { return build.unsqueeze(value, {last + 1}); };
  return build.reshape(build.concat({column(first), column(second)}, last + 1, 2), shape);
}

Values decompose_rotary(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  const bool interleaved = node.get<int64_t>("interleaved") != 0;
  const int last = x->rank() - 1;
  Shape half = x->shape();
  half.back() = floor_div(half.back(), 2);
  const auto part = [&](int64_t which) {
    if (!interleaved) return build.slice(x, last, half.back() * which, half.back());
    return build.shaped(
        "Slice",
        {x, build.integer(which), build.integer(x->shape().back()), build.integer(last), build.integer(2)},
        {}, half);
  };
  Value* negated = build.op("Neg", {part(1)});
  Value* turned = pairs_of(build, negated, part(0), interleaved);
  const auto times = [&](Value* value, size_t input) {
    return build.shaped("Mul", {value, node.inputs[input]}, {}, x->shape());
  };
  Value* straight = times(x, 1);
  return {build.op("Add", {straight, times(turned, 2)})};
}

}  // namespace

Value* Rotary::emit(Builder& build) const {
  return emit_form(build, "Rotary", {x, cos, sin}, {{"interleaved", int64_t{interleaved}}}, x->shape());
}

Value* for_both_of_each_pair(Builder& build, Value* half, bool interleaved) {
  return pairs_of(build, half, half, interleaved);
}

void register_rotary_form(Registry& registry) {
  registry.add({"Rotary(3) interleaved"},
               {.infer = infer_same_shape,
                .decompose = decompose_rotary,
                .magnitude = [](const Estimate& of) { return of[0] * of[1] + of[0] * of[2]; }},
               kFormDomain);
}

}  // namespace onnxfit
