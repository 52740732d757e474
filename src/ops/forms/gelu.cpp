// GELU, by the error function or by tanh, as one form.
#include <numbers>

#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

constexpr int kOpsetOfGelu = 20;
// Past this, the gate is 0 or 1 in any type. Below it, the cube fits in float16.
constexpr double kSaturated = 16;
constexpr double kCubic = 0.044715;

Values decompose_gelu_form(const Node& node, Builder& build) {
  const Gelu gelu = Gelu::of(&node).value();
  if (build.opset() < kOpsetOfGelu) return {spell_out(build, gelu)};
  return {build.op("Gelu", {gelu.x}, {{"approximate", std::string(gelu.by_tanh ? "tanh" : "none")}})};
}

}  // namespace

std::optional<Gelu> Gelu::of(const Node* node) {
  if (!is_form(node, "Gelu")) return std::nullopt;
  return Gelu{node->inputs[0], node->get<int64_t>("by_tanh") != 0};
}

Value* Gelu::emit(Builder& build) const {
  return emit_form(build, "Gelu", {x}, {{"by_tanh", int64_t{by_tanh}}}, x->shape());
}

Value* spell_out(Builder& build, const Gelu& gelu) {
  Value* x = gelu.x;
  const auto real = [&](double value) { return build.real(x->type(), value); };
  const auto times = [&](Value* a, Value* b) { return build.op("Mul", {a, b}); };
  Value* gate = nullptr;
  if (gelu.by_tanh) {
    Value* t = x->type() != DataType::kFloat16
                   ? x
                   : build.op("Min", {build.op("Max", {x, real(-kSaturated)}), real(kSaturated)});
    Value* cubic = build.op("Add", {t, times(times(times(t, real(kCubic)), t), t)});
    gate = build.op("Tanh", {times(cubic, real(std::sqrt(2 / std::numbers::pi)))});
  } else {
    gate = build.op("Erf", {build.op("Div", {x, real(std::numbers::sqrt2)})});
  }
  gate = build.op("Add", {gate, real(1)});
  return times(times(x, real(0.5)), gate);
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u, which takes fewer instructions and cancels nothing.
Scalar gelu_element(Evaluation& at, Scalar x, bool by_tanh) {
  const auto times = [&](Scalar a, Scalar b) { return at.apply(Op::kMultiply, {a, b}); };
  if (!by_tanh) {
    const Scalar error = at.apply(Op::kErf, {times(x, at.real(1 / std::numbers::sqrt2))});
    const Scalar gate = at.apply(Op::kAdd, {error, at.real(1)});
    return times(times(x, at.real(0.5)), gate);
  }
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  const Scalar cubic = at.real(slope * kCubic);
  const Scalar factor = at.apply(Op::kAdd, {times(times(x, x), cubic), at.real(slope)});
  return times(x, at.apply(Op::kSigmoid, {times(x, factor)}));
}

void register_gelu_form(Registry& registry) {
  registry.add({"Gelu by_tanh"},
               {.infer = infer_same_shape, .decompose = decompose_gelu_form, .magnitude = of_gated},
               kFormDomain);
}

}  // namespace onnxfit
