// Elementwise functions of one real.
#include <algorithm>

#include "ops/elementwise.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// The logarithm of the least float32.
constexpr double kLeastLogarithm = -104;

template <double (*kFunction)(double)>
Magnitude of_rising(const Estimate& estimate) {
  return rising(estimate[0], kFunction);
}

template <int kLow, int kHigh>
Magnitude within(const Estimate& estimate) {
  // Sines and the like are as small as a small operand, and cosines are not.
  Magnitude result = Magnitude::between(kLow, kHigh);
  if (kLow < 0) result.typical = std::min(result.typical, std::max(estimate[0].typical, 0.5));
  return result;
}

double relu(double x) { return std::max(x, 0.0); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return relu(x) + std::log1p(std::exp(-std::abs(x))); }
double root(double x) { return std::sqrt(relu(x)); }
double exponential(double x) { return round_to(DataType::kFloat, std::exp(x)); }

Magnitude of_logarithm(const Estimate& estimate) {
  Magnitude result = rising(estimate[0], [](double x) { return std::log(relu(x)); });
  result.reach = std::min(result.reach, -kLeastLogarithm);
  result.typical = std::clamp(result.typical, std::min(1.0, result.reach), result.reach);
  return result;
}

// For those that are about linear, with a slope that an attribute may set.
Magnitude of_leaky(const Estimate& estimate) {
  const Node& node = estimate.node;
  const double slope =
      std::max({std::abs(node.get<float>("alpha")), std::abs(node.get<float>("gamma")), 1.0F});
  return of_gated(estimate) * Magnitude::exactly(slope);
}

Magnitude of_hyperbolic(const Estimate& estimate) {
  const Magnitude size = rising(absolute(estimate[0]), exponential);
  return Magnitude::about(size.typical, size.reach);
}

bool is_by_tanh(const Node& node) {
  return node.op == "FastGelu" || node.get<std::string>("approximate") == "tanh";
}

float swish_slope(const Node& node) { return node.get<float>("alpha", node.op == "QuickGelu" ? 1.702F : 1); }

Gelu gelu_of(const Node& node, Builder& build) {
  Value* x = node.input(1) != nullptr ? build.op("Add", node.inputs) : node.inputs[0];
  return {x, is_by_tanh(node)};
}

Values raise_gelu(const Node& node, Builder& build) { return {gelu_of(node, build).emit(build)}; }
Values decompose_gelu(const Node& node, Builder& build) { return {spell_out(build, gelu_of(node, build))}; }

Values decompose_mish(const Node& node, Builder& build) {
  return {build.op("Mul", {node.inputs[0], build.op("Tanh", {build.op("Softplus", {node.inputs[0]})})})};
}

Values decompose_swish(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  const float alpha = swish_slope(node);
  return {build.op("Mul", {x, build.op("Sigmoid", {build.op("Mul", {x, build.real(x->type(), alpha)})})})};
}

Values decompose_bias_split_gelu(const Node& node, Builder& build) {
  const auto width = node.inputs[0]->shape().back().constant();
  if (!width || node.input(1) == nullptr) return {};
  Value* sum = build.op("Add", node.inputs);
  const auto half = [&](int64_t start) { return build.slice(sum, sum->rank() - 1, start, *width / 2); };
  Value* gate = spell_out(build, Gelu{half(*width / 2)});
  return {build.op("Mul", {half(0), gate})};
}

void infer_bias_split_gelu(Infer& infer) {
  Shape shape = infer.shape(0, 1);
  shape.back() = floor_div(shape.back(), 2);
  infer.set(shape);
}

// BiasAdd takes only a few widths.
Signature all_but_the_last_factor(const Node& node, Domain& domain) {
  Signature factors = elementwise_factors(node, domain);
  const int last = node.output()->rank() - 1;
  std::erase_if(factors, [&](const Factor& factor) { return factor.output() == last; });
  return factors;
}

std::vector<Workspace> biased_workspace(const Node& node) {
  return node.input(1) != nullptr ? copies_of_result<1>(node) : std::vector<Workspace>();
}

Scalar gelu_rule(Evaluation& at) {
  Scalar x = at.operand(0);
  if (at.node.input(1) != nullptr) x = at.apply(Op::kAdd, {x, at.operand(1)});
  return gelu_element(at, x, is_by_tanh(at.node));
}

Scalar swish_element(Evaluation& at) {
  const Scalar x = at.operand(0);
  const Scalar scaled = at.apply(Op::kMultiply, {x, at.real(swish_slope(at.node))});
  return at.apply(Op::kMultiply, {x, at.apply(Op::kSigmoid, {scaled})});
}

Scalar hard_gate(Evaluation& at, double slope, double offset) {
  const Scalar line =
      at.apply(Op::kAdd, {at.apply(Op::kMultiply, {at.operand(0), at.real(slope)}), at.real(offset)});
  return at.apply(Op::kMin, {at.apply(Op::kMax, {line, at.real(0)}), at.real(1)});
}

Scalar hard_sigmoid_element(Evaluation& at) {
  return hard_gate(at, at.node.get<float>("alpha", 0.2F), at.node.get<float>("beta", 0.5F));
}

Scalar hard_swish_element(Evaluation& at) {
  return at.apply(Op::kMultiply, {at.operand(0), hard_gate(at, 1.0 / 6, 0.5)});
}

Scalar leaky_element(Evaluation& at) {
  const Scalar x = at.operand(0);
  const Scalar scaled = at.apply(Op::kMultiply, {x, at.real(at.node.get<float>("alpha", 0.01F))});
  return at.select(at.apply(Op::kLess, {x, at.real(0)}), scaled, x);
}

Scalar relu_element(Evaluation& at) { return at.apply(Op::kMax, {at.operand(0), at.real(0)}); }

Operator of_runtime(Operator own) {
  own.infer = infer_same_shape;
  own.signature = all_but_the_last_factor;
  own.traits = Operator::kTakesFp16;
  return own;
}

}  // namespace

void register_activations(Registry& registry) {
  constexpr auto kExact = sensitive<Sensitivity::kExact>;
  registry.add(
      {"Relu"},
      elementwise({.traits = Operator::kClamps, .magnitude = of_rising<relu>, .element = relu_element}));
  registry.add({"Sigmoid"},
               elementwise({.magnitude = of_rising<sigmoid>, .element = real_element<Op::kSigmoid>}));
  registry.add({"Softplus"}, elementwise({.magnitude = of_rising<softplus>}));
  registry.add({"Sqrt"}, elementwise({.magnitude = of_rising<root>, .element = real_element<Op::kSqrt>}));
  registry.add({"Exp"},
               elementwise({.magnitude = of_rising<exponential>, .element = real_element<Op::kExp>}));
  registry.add({"Erf"}, elementwise({.magnitude = of_rising<std::tanh>, .element = real_element<Op::kErf>}));
  registry.add({"Tanh"},
               elementwise({.magnitude = of_rising<std::tanh>, .element = real_element<Op::kTanh>}));
  registry.add({"Softsign"}, elementwise({.magnitude = of_rising<std::tanh>}));
  registry.add({"Asinh"}, elementwise({.magnitude = of_rising<std::asinh>}));
  registry.add({"Atan"}, elementwise({.magnitude = of_rising<std::atan>}));
  registry.add({"HardSigmoid alpha beta"},
               elementwise({.magnitude = within<0, 1>, .element = hard_sigmoid_element}));
  registry.add({"Sign"}, elementwise({.magnitude = within<-1, 1>}));
  registry.add(
      {"Cos"},
      elementwise({.magnitude = within<-1, 1>, .sensitivity = kExact, .element = real_element<Op::kCos>}));
  registry.add(
      {"Sin"},
      elementwise({.magnitude = within<-1, 1>, .sensitivity = kExact, .element = real_element<Op::kSin>}));
  registry.add({"Acos", "Asin"}, elementwise({.magnitude = within<-2, 4>, .sensitivity = kExact}));
  registry.add({"Acosh", "Atanh", "Tan"}, elementwise({.sensitivity = kExact}));
  registry.add({"Ceil"}, elementwise({.magnitude = of_rising<std::ceil>,
                                      .sensitivity = kExact,
                                      .element = real_element<Op::kCeil>}));
  registry.add({"Floor"}, elementwise({.magnitude = of_rising<std::floor>,
                                       .sensitivity = kExact,
                                       .element = real_element<Op::kFloor>}));
  registry.add({"Round"}, elementwise({.magnitude = of_rising<std::nearbyint>,
                                       .sensitivity = kExact,
                                       .element = real_element<Op::kRound>}));
  registry.add({"Cosh", "Sinh"}, elementwise({.magnitude = of_hyperbolic}));
  registry.add({"Log"}, elementwise({.magnitude = of_logarithm,
                                     .sensitivity = sensitive<Sensitivity::kLogarithm>,
                                     .element = real_element<Op::kLog>}));
  registry.add({"HardSwish"}, elementwise({.magnitude = of_leaky, .element = hard_swish_element}));
  registry.add({"LeakyRelu alpha"}, elementwise({.magnitude = of_leaky, .element = leaky_element}));
  registry.add({"Celu alpha", "Elu alpha", "Selu alpha gamma", "Shrink bias lambd", "ThresholdedRelu alpha"},
               elementwise({.magnitude = of_leaky}));
  registry.add(
      {"Gelu approximate=none|tanh"},
      elementwise(
          {.decompose = decompose_gelu, .raise = raise_gelu, .magnitude = of_gated, .element = gelu_rule}));
  registry.add(
      {"Mish"},
      elementwise({.workspace = copies_of_result<1>, .decompose = decompose_mish, .magnitude = of_gated}));
  registry.add({"Swish alpha"}, elementwise({.workspace = copies_of_result<1>,
                                             .decompose = decompose_swish,
                                             .magnitude = of_gated,
                                             .element = swish_element}));

  registry.add({"BiasGelu(2)", "FastGelu(2)", "Gelu"},
               of_runtime({.workspace = biased_workspace,
                           .decompose = decompose_gelu,
                           .raise = raise_gelu,
                           .magnitude = of_gated,
                           .element = gelu_rule}),
               kMicrosoftDomain);
  registry.add({"QuickGelu alpha"},
               of_runtime({.decompose = decompose_swish, .magnitude = of_gated, .element = swish_element}),
               kMicrosoftDomain);
  registry.add({"BiasAdd(3)"},
               of_runtime({.magnitude = [](const Estimate& of) { return of[0] + of[1] + of[2]; }}),
               kMicrosoftDomain);
  registry.add({"BiasSplitGelu(2)"},
               {.infer = infer_bias_split_gelu,
                .signature = leading_factors<1>,
                .traits = Operator::kOnlyCuda | Operator::kTakesFp16,
                .decompose = decompose_bias_split_gelu,
                .magnitude = [](const Estimate& of) { return of_gated(of) * of_gated(of); }},
               kMicrosoftDomain);
}

}  // namespace onnxfit
