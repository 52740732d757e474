#include "ops/constant.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace onnxfit {
namespace {

using Operands = std::span<const Element>;
using Result = std::optional<Element>;

DataType result_type(const Infer& infer) { return infer.node.output()->type(); }

std::optional<double> real_of(const Element& element) {
  const std::optional<int64_t> whole = element.numerator.constant();
  if (element.real || !whole) return element.real;
  return static_cast<double>(*whole) / static_cast<double>(element.divisor);
}

// A real as a fraction whose divisor is a power of two, so that floating arithmetic on it is exact too.
Result as_fraction(const Element& element) {
  if (!element.real) return element;
  for (int64_t divisor = 1; divisor <= 1024; divisor *= 2) {
    const double scaled = *element.real * static_cast<double>(divisor);
    if (std::abs(scaled) < 0x1p40 && scaled == std::floor(scaled)) {
      return Element{static_cast<int64_t>(scaled), divisor};
    }
  }
  return std::nullopt;
}

// A formula holds only while the type represents it exactly.
Result checked(const Infer& infer, Element element) {
  static const std::map<DataType, int> kExactBits = {{DataType::kFloat, 24},   {DataType::kDouble, 53},
                                                     {DataType::kFloat16, 11}, {DataType::kBfloat16, 8},
                                                     {DataType::kInt32, 31},   {DataType::kBool, 1}};
  if (result_type(infer) == DataType::kInt64) return element;
  const auto bits = kExactBits.find(result_type(infer));
  if (bits == kExactBits.end()) return std::nullopt;
  const int64_t most = (int64_t{1} << bits->second) - 1;
  const bool exact = infer.domain.assume_at_most(element.numerator, most) &&
                     infer.domain.assume_at_most(-most, element.numerator);
  return exact ? Result(element) : std::nullopt;
}

Result rounded(const Infer& infer, double value) {
  return Element{0, 1, round_to(result_type(infer), value)};
}

// `exact` works on fractions; `real` on constants of a floating type.
template <typename Exact, typename Real>
Result binary(const Infer& infer, Operands operands, Exact exact, Real real) {
  if (operands.size() != 2) return std::nullopt;
  if (const auto x = real_of(operands[0]), y = real_of(operands[1]);
      x && y && is_floating(result_type(infer))) {
    return rounded(infer, real(*x, *y));
  }
  const Result a = as_fraction(operands[0]);
  const Result b = as_fraction(operands[1]);
  const Result result = a && b ? exact(*a, *b) : std::nullopt;
  return result ? checked(infer, *result) : std::nullopt;
}

// For operations that commute with scaling both operands.
template <typename Exact, typename Real>
Result linear(const Infer& infer, Operands operands, Exact exact, Real real) {
  const auto scaled = [&](const Element& a, const Element& b) {
    const int64_t divisor = std::max(a.divisor, b.divisor);
    return Result(
        Element{exact(a.numerator * (divisor / a.divisor), b.numerator * (divisor / b.divisor)), divisor});
  };
  return binary(infer, operands, scaled, real);
}

std::optional<Expr> truncated_div(Domain& domain, Expr a, Expr b) {
  if (const auto x = a.constant(), y = b.constant(); x && y) {
    return *y == 0 || *x < -kUnbounded ? std::nullopt : std::optional<Expr>(*x / *y);
  }
  if (const auto quotient = exact_div(a, b)) return quotient;
  if (!domain.assume_at_most(1, b)) {
    if (!domain.assume_at_most(b, -1)) return std::nullopt;
    a = -a;
    b = -b;
  }
  if (domain.assume_at_most(0, a)) return floor_div(a, b);
  const Expr below_zero = floor_div(domain.larger(-a, 0), b);
  return floor_div(domain.larger(a, 0), b) - below_zero;
}

Result divide(const Infer& infer, Operands operands) {
  const auto exact = [&](const Element& a, const Element& b) -> Result {
    if (!is_floating(result_type(infer))) {
      const auto quotient = truncated_div(infer.domain, a.numerator, b.numerator);
      return quotient ? Result(Element{*quotient}) : std::nullopt;
    }
    if (const auto quotient = exact_div(a.numerator, b.numerator))
      return Element{*quotient * b.divisor, a.divisor};
    const int64_t by = b.numerator.constant().value_or(0);
    if (by <= 0 || !std::has_single_bit(static_cast<uint64_t>(by))) return std::nullopt;
    return Element{a.numerator * b.divisor, checked_mul(a.divisor, by)};
  };
  return binary(infer, operands, exact, std::divides());
}

Result modulo(const Infer& infer, Operands operands) {
  if (operands.size() != 2 || is_floating(result_type(infer))) return std::nullopt;
  const Expr a = operands[0].numerator;
  const Expr b = operands[1].numerator;
  const bool floors = infer.node.get<int64_t>("fmod") == 0 || infer.domain.assume_at_most(0, a);
  return floors && infer.domain.assume_at_most(1, b) ? Result(Element{floor_mod(a, b)}) : std::nullopt;
}

Result raised(const Infer& infer, Operands operands) {
  const auto exact = [](const Element& a, const Element& b) -> Result {
    const int64_t exponent = b.numerator.constant().value_or(-1);
    if (a.divisor != 1 || b.divisor != 1 || exponent < 0 || exponent > 8) return std::nullopt;
    return Element{product(Shape(exponent, a.numerator))};
  };
  return binary(infer, operands, exact, [](double a, double b) { return std::pow(a, b); });
}

// 1 if a <= b, and otherwise 0.
std::optional<Expr> at_most(const Infer& infer, const Element& a, const Element& b) {
  if (const auto x = real_of(a), y = real_of(b); x && y && (a.real || b.real)) {
    return std::isnan(*x) || std::isnan(*y) ? std::nullopt : std::optional<Expr>(*x <= *y ? 1 : 0);
  }
  const Result x = as_fraction(a);
  const Result y = as_fraction(b);
  if (!x || !y) return std::nullopt;
  const Expr gap = y->numerator * x->divisor - x->numerator * y->divisor;
  if (infer.domain.assume_at_most(0, gap)) return 1;
  if (infer.domain.assume_at_most(gap, -1)) return 0;
  return minimum(maximum(gap + 1, 0), 1);
}

template <bool kSwapped, bool kNegated>
Result compare(const Infer& infer, Operands operands) {
  if (operands.size() != 2) return std::nullopt;
  const auto holds = at_most(infer, operands[kSwapped ? 1 : 0], operands[kSwapped ? 0 : 1]);
  return holds ? Result(Element{kNegated ? 1 - *holds : *holds}) : std::nullopt;
}

Result equal(const Infer& infer, Operands operands) {
  const Result above = compare<true, false>(infer, operands);
  if (above && above->numerator == 0) return above;
  const Result below = compare<false, false>(infer, operands);
  return above && below ? Result(Element{above->numerator * below->numerator}) : std::nullopt;
}

Result chosen(const Infer& infer, Operands operands) {
  if (operands.size() != 3) return std::nullopt;
  const Expr condition = operands[0].numerator;
  if (const auto known = condition.constant()) return operands[*known != 0 ? 1 : 2];
  if (is_floating(result_type(infer))) return std::nullopt;
  const Expr a = operands[1].numerator;
  const Expr b = operands[2].numerator;
  // Before opset 12 this is the only way to write the minimum and maximum of integers.
  for (const bool largest : {false, true}) {
    const auto second_wins = at_most(infer, operands[largest ? 1 : 2], operands[largest ? 2 : 1]);
    if (second_wins == 1 - condition) return Element{largest ? maximum(a, b) : minimum(a, b)};
  }
  return Element{b + condition * (a - b)};
}

Result convert(const Infer& infer, Operands operands) {
  const Element& from = operands[0];
  const std::optional<double> real = real_of(from);
  if (is_floating(result_type(infer))) return real ? rounded(infer, *real) : checked(infer, from);
  if (result_type(infer) == DataType::kBool) {
    const Result zero = equal(infer, std::vector{from, Element{0}});
    return zero ? Result(Element{1 - zero->numerator}) : std::nullopt;
  }
  if (from.real) {
    return std::abs(*from.real) < 0x1p62 ? checked(infer, {static_cast<int64_t>(*from.real)}) : std::nullopt;
  }
  const auto whole = truncated_div(infer.domain, from.numerator, from.divisor);
  return whole ? checked(infer, {*whole}) : std::nullopt;
}

template <bool kUp>
Result round_to_whole(const Infer& infer, Operands operands) {
  const Element& from = operands[0];
  if (from.real) return rounded(infer, kUp ? std::ceil(*from.real) : std::floor(*from.real));
  return Element{kUp ? ceil_div(from.numerator, from.divisor) : floor_div(from.numerator, from.divisor)};
}

Result add(const Infer& infer, Operands x) { return linear(infer, x, std::plus(), std::plus()); }
Result subtract(const Infer& infer, Operands x) { return linear(infer, x, std::minus(), std::minus()); }
Result negate(const Infer& infer, Operands x) { return subtract(infer, std::vector{Element{0}, x[0]}); }

Result multiply(const Infer& infer, Operands operands) {
  const auto exact = [](const Element& a, const Element& b) {
    return Result(Element{a.numerator * b.numerator, checked_mul(a.divisor, b.divisor)});
  };
  return binary(infer, operands, exact, std::multiplies());
}

template <bool kLargest>
Result extremum(const Infer& infer, Operands operands) {
  const auto exact = [&](Expr a, Expr b) {
    return kLargest ? infer.domain.larger(a, b) : infer.domain.smaller(a, b);
  };
  const auto real = [](double a, double b) { return kLargest ? std::max(a, b) : std::min(a, b); };
  Result result = operands[0];
  for (size_t i = 1; i < operands.size() && result; ++i) {
    result = linear(infer, std::vector{*result, operands[i]}, exact, real);
  }
  return result;
}

Result absolute_value(const Infer& infer, Operands x) {
  const Result negative = negate(infer, x);
  return negative ? extremum<true>(infer, std::vector{x[0], *negative}) : std::nullopt;
}

Result square_root(const Infer& infer, Operands x) {
  const std::optional<double> real = real_of(x[0]);
  return real && is_floating(result_type(infer)) ? rounded(infer, std::sqrt(*real)) : std::nullopt;
}

}  // namespace

Fact fact_of(const Tensor& tensor) {
  Fact fact{tensor.type, Shape(tensor.dims.begin(), tensor.dims.end())};
  if (tensor.bytes == nullptr || tensor.elements() > kMaxKnownElements) return fact;
  if (const auto integers = tensor.integers()) {
    fact.contents = contents_of(Shape(integers->begin(), integers->end()));
  } else if (const auto reals = tensor.reals()) {
    fact.contents.emplace();
    for (const double real : *reals) fact.contents->push_back({0, 1, real});
  }
  return fact;
}

std::optional<Contents> tabulate(const Shape& dims,
                                 const std::function<std::optional<Element>(const Integers&)>& element) {
  const std::optional<Integers> sizes = constant_dims(dims);
  if (!sizes || std::ranges::any_of(*sizes, [](int64_t size) { return size < 0; })) return std::nullopt;
  int64_t count = 1;
  for (const int64_t size : *sizes) count = saturating_mul(count, size);
  if (count > kMaxKnownElements) return std::nullopt;
  Contents contents;
  Integers index(sizes->size());
  for (int64_t flat = 0; flat < count; ++flat) {
    int64_t rest = flat;
    for (size_t axis = index.size(); axis-- > 0; rest /= (*sizes)[axis]) index[axis] = rest % (*sizes)[axis];
    const Result next = element(index);
    if (!next) return std::nullopt;
    contents.push_back(*next);
  }
  return contents;
}

std::optional<Element> element_at(const Fact& fact, const Integers& index) {
  if (!fact.contents || !fact.shape || fact.shape->size() > index.size()) return std::nullopt;
  int64_t flat = 0;
  auto position = index.end() - std::ssize(*fact.shape);
  for (const Expr dim : *fact.shape) {
    const int64_t size = dim.constant().value_or(0);
    const int64_t at = size == 1 ? 0 : *position;
    if (at < 0 || at >= size) return std::nullopt;
    flat = flat * size + at;
    ++position;
  }
  return fact.contents->at(flat);
}

Evaluate evaluator_of(std::string_view op) {
  static const std::map<std::string_view, Evaluate> kEvaluators = {
      {"Abs", absolute_value},
      {"Add", add},
      {"And", extremum<false>},
      {"Cast", convert},
      {"CastLike", convert},
      {"Ceil", round_to_whole<true>},
      {"Div", divide},
      {"Equal", equal},
      {"Floor", round_to_whole<false>},
      {"Greater", compare<false, true>},
      {"GreaterOrEqual", compare<true, false>},
      {"Identity", [](const Infer&, Operands x) { return Result(x[0]); }},
      {"Less", compare<true, true>},
      {"LessOrEqual", compare<false, false>},
      {"Max", extremum<true>},
      {"Min", extremum<false>},
      {"Mod", modulo},
      {"Mul", multiply},
      {"Neg", negate},
      {"Not", [](const Infer&, Operands x) { return Result(Element{1 - x[0].numerator}); }},
      {"Or", extremum<true>},
      {"Pow", raised},
      {"Reciprocal",
       [](const Infer& infer, Operands x) {
         return divide(infer, std::vector{Element{1}, x[0]});
       }},
      {"Sqrt", square_root},
      {"Sub", subtract},
      {"Where", chosen}};
  const auto found = kEvaluators.find(op);
  return found == kEvaluators.end() ? nullptr : found->second;
}

}  // namespace onnxfit
