// Operators that compute each element of the result from the same element of their broadcast operands.
#include "ops/elementwise.h"

#include <cmath>
#include <numeric>

#include "ops/axes.h"
#include "ops/constant.h"

namespace onnxfit {
namespace {

// The second operand of CastLike lends only its type.
size_t data_operands(const Node& node) { return node.op == "CastLike" ? 1 : node.inputs.size(); }

void infer_elementwise(Infer& infer) {
  const size_t count = data_operands(infer.node);
  Shape shape = infer.shape(0);
  bool known = infer.fact(0).contents.has_value();
  for (size_t i = 1; i < count; ++i) {
    if (!infer.has(i)) continue;
    shape = infer.broadcast(shape, infer.shape(i));
    known = known && infer.fact(i).contents;
  }
  infer.set_all(shape);
  const Evaluate evaluate = known && infer.node.output() != nullptr ? evaluator_of(infer.node.op) : nullptr;
  if (evaluate == nullptr) return;
  try {
    infer.set_contents(tabulate(shape, [&](const Integers& index) -> std::optional<Element> {
      Contents operands;
      for (size_t i = 0; i < count; ++i) {
        const std::optional<Element> operand = element_at(infer.fact(i), index);
        if (!operand) return std::nullopt;
        operands.push_back(*operand);
      }
      return evaluate(infer, operands);
    }));
  } catch (const OverflowError&) {
    // Arithmetic on data may wrap around. It is then no size, and its contents do not matter.
    return;
  }
}

void infer_predicate(Infer& infer) {
  infer.set_type(DataType::kBool);
  infer_elementwise(infer);
}

void infer_typed_by_second(Infer& infer) {
  infer.set_type(infer.fact(1).type);
  infer_elementwise(infer);
}

void infer_cast(Infer& infer) {
  infer.set_type(static_cast<DataType>(infer.node.get<int64_t>("to")));
  infer_elementwise(infer);
}

void infer_dropout(Infer& infer) {
  infer.set_type(DataType::kBool, 1);
  infer.set_all(infer.shape(0));
}

// In training it is random, and a tile that is computed twice would differ.
bool is_off(const Node& dropout) {
  return dropout.input(2) == nullptr || dropout.inputs[2]->fact.constant_scalar() == 0.0;
}

Signature dropout_factors(const Node& node, Domain& domain) {
  return is_off(node) ? elementwise_factors(node, domain) : Signature();
}

Value* elementwise_channels_last(const Node& node, Builder& build, const MoveChannels& moved) {
  Values inputs = node.inputs;
  for (size_t i = 0; i < data_operands(node); ++i) {
    if (inputs[i] != nullptr && product(inputs[i]->shape()) != 1) inputs[i] = moved(inputs[i]);
  }
  return build.clone(node, inputs, {with_channels_last(node.output()->shape())})[0];
}

Values decompose_cast_like(const Node& node, Builder& build) {
  Attributes attributes = node.attributes;
  attributes["to"] = static_cast<int64_t>(node.output()->type());
  return {build.op("Cast", {node.inputs[0]}, attributes)};
}

template <typename Combine>
Magnitude combined(const Estimate& estimate, Combine combine) {
  return std::accumulate(estimate.operands.begin() + 1, estimate.operands.end(), estimate[0], combine);
}

Magnitude of_sum(const Estimate& estimate) { return combined(estimate, std::plus()); }

Magnitude of_product(const Estimate& estimate) {
  if (estimate.node.inputs[0] == estimate.node.inputs[1]) return power(estimate[0], 2);
  Magnitude result = estimate[0] * estimate[1];
  // Where one activation gates another, training makes both peak in one element, which outweighs its row.
  const Value& value = *estimate.node.output();
  if (!estimate[0].is_finite() && !estimate[1].is_finite() && std::isfinite(result.reach) &&
      value.fact.shape != Shape() &&
      estimate.node.inputs[0]->fact.shape == estimate.node.inputs[1]->fact.shape)
    result.strongest = result.reach / std::sqrt(value.fact.shape ? estimate.count(value.shape().back()) : 1);
  return result;
}

Magnitude of_power(const Estimate& estimate) {
  if (estimate[1].low == estimate[1].high) return power(estimate[0], estimate[1].low);
  const double base = estimate[0].low;
  if (base != estimate[0].high || base < 1) return {};
  return rising(estimate[1], [&](double x) { return std::pow(base, x); });
}

Sensitivity sensitivity_of_power(const Node& node, size_t input) {
  if (input == 1) return Sensitivity::kNone;
  return node.inputs[1]->fact.constant_scalar() >= 0.0 ? Sensitivity::kNone : Sensitivity::kDivisor;
}

Magnitude larger(const Magnitude& a, const Magnitude& b) {
  if (b.low == b.high) return rising(a, [&](double x) { return std::max(x, b.low); });
  if (a.low == a.high) return larger(b, a);
  Magnitude result = either(a, b);
  result.low = std::max(a.low, b.low);
  return result;
}

Magnitude smaller(const Magnitude& a, const Magnitude& b) { return -larger(-a, -b); }

Magnitude of_clip(const Estimate& estimate) {
  const Magnitude raised = estimate.node.input(1) != nullptr ? larger(estimate[0], estimate[1]) : estimate[0];
  return estimate.node.input(2) != nullptr ? smaller(raised, estimate[2]) : raised;
}

// An integer's range is that of its type, unless it is shape arithmetic.
Magnitude of_cast(const Estimate& estimate) {
  const DataType from = estimate.node.inputs[0]->type();
  const DataType to = estimate.node.output()->type();
  if (!is_floating(to)) return of_no_reals(estimate);
  Magnitude result = estimate[0];
  if (!is_floating(from) && bit_width(from) <= 8) result.reach = std::min(result.reach, 256.0);
  if (is_floating(from)) result.reach = std::min(result.reach, largest_finite(from));
  result.low = round_to(to, result.low);
  result.high = round_to(to, result.high);
  return result;
}

Sensitivity sensitivity_of_cast(const Node& node, size_t /*input*/) {
  const DataType to = node.output()->type();
  return is_floating(to) || to == DataType::kBool ? Sensitivity::kNone : Sensitivity::kExact;
}

// A kernel picks from each operand apart, and then merges the two.
std::vector<Workspace> where_workspace(const Node& node) {
  const int rank = node.output()->rank();
  const Shape condition = padded_to_rank(node.inputs[0]->shape(), rank);
  std::vector<Workspace> all;
  for (const Value* operand : std::span(node.inputs).subspan(1)) {
    Shape shape = padded_to_rank(operand->shape(), rank);
    for (int axis = 0; axis < rank; ++axis) {
      if (condition[axis] != 1) shape[axis] = node.output()->shape()[axis];
    }
    all.push_back({Workspace::Kind::kTemporary, {node.output()->type(), shape}});
  }
  return all;
}

bool has_real_operands(const Evaluation& at) { return is_floating(at.node.inputs[0]->type()); }

// Combines all operands from the left.
template <Op kOnReals, Op kOnIntegers>
Scalar folded_element(Evaluation& at) {
  Scalar result = at.operand(0);
  for (size_t i = 1; i < at.node.inputs.size(); ++i)
    result = at.apply(has_real_operands(at) ? kOnReals : kOnIntegers, {result, at.operand(i)});
  return has_real_operands(at) ? result : at.confined(result, at.result().type());
}

Scalar negated(Evaluation& at, Scalar value) {
  return has_real_operands(at) ? at.apply(Op::kNegate, {value})
                               : at.confined(at.apply(Op::kTimes, {value, at.integer(-1)}), at.result().type());
}

Scalar absolute_element(Evaluation& at) {
  const Scalar x = at.operand(0);
  return has_real_operands(at) ? at.apply(Op::kAbs, {x}) : at.apply(Op::kMost, {x, negated(at, x)});
}

Scalar difference_element(Evaluation& at) {
  if (has_real_operands(at)) return real_element<Op::kSubtract>(at);
  const Scalar first = at.operand(0);
  return at.confined(at.apply(Op::kPlus, {first, negated(at, at.operand(1))}), at.result().type());
}

// Integers are divided only by a positive constant, and rounded toward zero.
Scalar quotient_element(Evaluation& at) {
  if (has_real_operands(at)) return real_element<Op::kDivide>(at);
  if (at.node.inputs[1]->fact.constant_scalar().value_or(0) <= 0) throw NotExpressible();
  const Scalar a = at.operand(0);
  const Scalar b = at.operand(1);
  const Scalar raised = at.apply(Op::kPlus, {a, at.apply(Op::kPlus, {b, at.integer(-1)})});
  return at.apply(Op::kFloorDiv, {at.select(at.apply(Op::kBelow, {a, at.integer(0)}), raised, a), b});
}

Scalar modulo_element(Evaluation& at) {
  if (has_real_operands(at) || at.node.get<int64_t>("fmod") != 0) throw NotExpressible();
  const Scalar a = at.operand(0);
  const Scalar b = at.operand(1);
  const Scalar whole = at.apply(Op::kTimes, {at.apply(Op::kFloorDiv, {a, b}), b});
  return at.apply(Op::kPlus, {a, at.apply(Op::kTimes, {whole, at.integer(-1)})});
}

Scalar power_element(Evaluation& at) {
  if (!has_real_operands(at)) throw NotExpressible();
  const std::optional<double> exponent = at.node.inputs[1]->fact.constant_scalar();
  const Scalar x = at.operand(0);
  if (exponent == 2.0) return at.apply(Op::kMultiply, {x, x});
  if (exponent == 3.0) return at.apply(Op::kMultiply, {at.apply(Op::kMultiply, {x, x}), x});
  const Scalar y = at.operand(1);
  return at.apply(Op::kPower, {x, is_floating(at.node.inputs[1]->type()) ? y : at.apply(Op::kToReal, {y})});
}

Scalar clip_element(Evaluation& at) {
  const bool is_real = has_real_operands(at);
  Scalar x = at.operand(0);
  if (at.node.input(1) != nullptr) x = at.apply(is_real ? Op::kMax : Op::kMost, {x, at.operand(1)});
  return at.node.input(2) != nullptr ? at.apply(is_real ? Op::kMin : Op::kLeast, {x, at.operand(2)}) : x;
}

template <Op kOnReals, bool kSwaps>
Scalar comparison_element(Evaluation& at) {
  const Scalar a = at.exact_operand(kSwaps ? 1 : 0);
  const Scalar b = at.exact_operand(kSwaps ? 0 : 1);
  if (has_real_operands(at)) return at.apply(kOnReals, {a, b});
  if (kOnReals == Op::kAtMost) return at.negation(at.apply(Op::kBelow, {b, a}));
  return at.apply(kOnReals == Op::kLess ? Op::kBelow : Op::kSame, {a, b});
}

Scalar is_nan_element(Evaluation& at) { return at.negation(at.apply(Op::kEqual, {at.operand(0), at.operand(0)})); }

Scalar is_inf_element(Evaluation& at) {
  const auto detects = [&](const char* attribute, double infinity) {
    return at.node.get<int64_t>(attribute, 1) != 0 ? at.apply(Op::kEqual, {at.exact_operand(0), at.real(infinity)})
                                                   : at.integer(0);
  };
  return at.apply(Op::kOr, {detects("detect_negative", -INFINITY), detects("detect_positive", INFINITY)});
}

Scalar cast_element(Evaluation& at) {
  const DataType to = at.result().type();
  const bool is_real = has_real_operands(at);
  const Scalar x = is_floating(to) ? at.operand(0) : at.exact_operand(0);
  if (to == DataType::kBool)
    return at.negation(is_real ? at.apply(Op::kEqual, {x, at.real(0)}) : at.negation(x));
  return at.confined(is_real == is_floating(to) ? x : at.apply(is_real ? Op::kTruncate : Op::kToReal, {x}), to);
}

Scalar where_element(Evaluation& at) {
  return at.apply(Op::kSelect, {at.operand(0), at.operand(1), at.operand(2)});
}

}  // namespace

Signature elementwise_factors(const Node& node, Domain& domain) {
  std::vector<size_t> operands(data_operands(node));
  std::iota(operands.begin(), operands.end(), 0);
  return broadcast_factors(node, operands, domain);
}

Operator elementwise(Operator own) {
  if (own.infer == nullptr) own.infer = infer_elementwise;
  own.signature = elementwise_factors;
  own.traits |= Operator::kElementwise;
  own.channels_last = elementwise_channels_last;
  return own;
}

void register_elementwise(Registry& registry) {
  using enum Operator::Arithmetic;
  constexpr unsigned kMoves = Operator::kMoves;
  registry.add({"BitShift(2) direction", "BitwiseNot", "StringConcat(2)"}, elementwise({}));
  registry.add({"And(2)", "BitwiseAnd(2)"}, elementwise({.element = folded_element<Op::kAnd, Op::kAnd>}));
  registry.add({"BitwiseOr(2)", "Or(2)"}, elementwise({.element = folded_element<Op::kOr, Op::kOr>}));
  registry.add({"BitwiseXor(2)", "Xor(2)"}, elementwise({.element = folded_element<Op::kXor, Op::kXor>}));
  registry.add({"Not"}, elementwise({.element = [](Evaluation& at) { return at.negation(at.operand(0)); }}));
  registry.add({"Identity"}, elementwise({.traits = kMoves, .magnitude = of_first, .arithmetic = kIdentity,
                                          .element = [](Evaluation& at) { return at.operand(0); }}));
  registry.add({"Abs"}, elementwise({.magnitude = [](const Estimate& of) { return absolute(of[0]); }, .element = absolute_element}));
  registry.add({"Neg"},
               elementwise({.magnitude = [](const Estimate& of) { return -of[0]; }, .arithmetic = kNegate,
                            .element = [](Evaluation& at) { return negated(at, at.operand(0)); }}));
  constexpr auto kAdds = folded_element<Op::kAdd, Op::kPlus>;
  registry.add({"Add(2)"}, elementwise({.magnitude = of_sum, .arithmetic = kAdd, .element = kAdds}));
  constexpr auto kOfMany = [](const Estimate& of) { return either(of_sum(of), of_any(of)); };
  registry.add({"Mean(N)"}, elementwise({.magnitude = kOfMany}));
  registry.add({"Sum(N)"}, elementwise({.magnitude = kOfMany, .element = kAdds}));
  registry.add({"Sub(2)"}, elementwise({.magnitude = [](const Estimate& of) { return of[0] + -of[1]; },
                                        .arithmetic = kSubtract, .element = difference_element}));
  registry.add({"Mul(2)"}, elementwise({.magnitude = of_product, .arithmetic = kMultiply,
                                        .element = folded_element<Op::kMultiply, Op::kTimes>}));
  registry.add({"Div(2)"},
               elementwise({.magnitude = [](const Estimate& of) { return of[0] * reciprocal(of[1]); },
                            .sensitivity = sensitive<Sensitivity::kDivisor, 1>,
                            .arithmetic = kDivide, .element = quotient_element}));
  registry.add({"Reciprocal"}, elementwise({.magnitude = [](const Estimate& of) { return reciprocal(of[0]); },
                                            .sensitivity = sensitive<Sensitivity::kDivisor>,
                                            .element = [](Evaluation& at) { return at.apply(Op::kDivide, {at.real(1), at.operand(0)}); }}));
  registry.add({"Pow(2)"}, elementwise({.magnitude = of_power, .sensitivity = sensitivity_of_power, .element = power_element}));
  registry.add({"Mod(2) fmod"},
               elementwise({.magnitude = [](const Estimate& of) { return either(of[1], -of[1]); },
                            .sensitivity = sensitive<Sensitivity::kExact>, .element = modulo_element}));
  registry.add({"PRelu(2)"}, elementwise({.magnitude = [](const Estimate& of) {
                 return either(rising(of[0], [](double x) { return std::max(x, 0.0); }), of[0] * of[1]);
               }}));
  registry.add(
      {"Max(N)"},
      elementwise({.traits = kMoves, .magnitude = [](const Estimate& of) { return combined(of, larger); }, .element = folded_element<Op::kMax, Op::kMost>}));
  registry.add(
      {"Min(N)"},
      elementwise({.traits = kMoves, .magnitude = [](const Estimate& of) { return combined(of, smaller); }, .element = folded_element<Op::kMin, Op::kLeast>}));
  registry.add({"Clip(3)"}, elementwise({.traits = kMoves | Operator::kClamps, .magnitude = of_clip, .element = clip_element}));
  const auto add_predicate = [&](const std::string& text, Scalar (*element)(Evaluation&)) {
    registry.add({text}, elementwise({.infer = infer_predicate, .magnitude = of_no_reals, .element = element}));
  };
  add_predicate("Equal(2)", comparison_element<Op::kEqual, false>);
  add_predicate("Greater(2)", comparison_element<Op::kLess, true>);
  add_predicate("GreaterOrEqual(2)", comparison_element<Op::kAtMost, true>);
  add_predicate("Less(2)", comparison_element<Op::kLess, false>);
  add_predicate("LessOrEqual(2)", comparison_element<Op::kAtMost, false>);
  add_predicate("IsInf detect_negative detect_positive", is_inf_element);
  add_predicate("IsNaN", is_nan_element);
  add_predicate("RegexFullMatch pattern", nullptr);
  registry.add({"Where(3)"}, elementwise({.infer = infer_typed_by_second,
                                          .traits = kMoves,
                                          .workspace = where_workspace,
                                          .magnitude = of_any, .element = where_element}));
  registry.add({"BitCast to"},
               elementwise({.infer = infer_cast, .sensitivity = sensitive<Sensitivity::kExact>}));
  Operator cast = elementwise({.infer = infer_cast,
                               .traits = kMoves | Operator::kConverts,
                               .magnitude = of_cast,
                               .sensitivity = sensitivity_of_cast, .element = cast_element});
  registry.add({"Cast round_mode saturate to"}, cast);
  cast.infer = infer_typed_by_second;
  cast.decompose = decompose_cast_like;
  registry.add({"CastLike(2) round_mode saturate"}, cast);
  registry.add(
      {"Dropout(3->2) ratio seed"},
      {.infer = infer_dropout,
       .signature = dropout_factors,
       .magnitude = [](const Estimate& of) { return is_off(of.node) ? of[0] : Magnitude(); },
       .sensitivity = [](const Node&,
                         size_t input) { return input > 0 ? Sensitivity::kFixedType : Sensitivity::kNone; }});
}

}  // namespace onnxfit
