#include "ops/magnitude.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// For a size that the profile leaves open.
constexpr double kUsualCount = 1 << 16;
// A statistic of many elements is seldom further than this from its typical value.
constexpr double kSpreadOfStatistics = 16;

double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

Magnitude tightened(Magnitude a) {
  if (std::isnan(a.low)) a.low = -INFINITY;
  if (std::isnan(a.high)) a.high = INFINITY;
  a.reach = std::fmin(std::isnan(a.reach) ? INFINITY : a.reach, std::max(-a.low, a.high));
  a.typical = std::fmin(std::fmin(a.typical, a.reach), std::numeric_limits<float>::max());
  a.least = std::fmin(std::fmax(a.least, std::max({a.low, -a.high, 0.0})), a.typical);
  return a;
}

}  // namespace

Magnitude Magnitude::exactly(double value) {
  const double size = std::isfinite(value) ? std::abs(value) : 0;
  return std::isnan(value) ? about(0, 0) : Magnitude{value, value, size, size, size};
}

Magnitude Magnitude::between(double low, double high) {
  return tightened({.low = low, .high = high, .typical = INFINITY});
}

double Estimate::count(Expr elements) const {
  const int64_t most = domain.ranges().upper(elements);
  return most == kUnbounded ? kUsualCount : static_cast<double>(std::max<int64_t>(most, 1));
}

double Estimate::count(const Value& value) const {
  double total = value.fact.shape ? 1 : kUsualCount;
  for (const Expr size : value.fact.shape.value_or(Shape())) total *= count(size);
  return total;
}

Magnitude either(const Magnitude& a, const Magnitude& b) {
  return {std::min(a.low, b.low),     std::max(a.high, b.high),   std::max(a.typical, b.typical),
          std::max(a.reach, b.reach), std::min(a.least, b.least), std::max(a.strongest, b.strongest)};
}

Magnitude operator-(const Magnitude& a) {
  return {-a.high, -a.low, a.typical, a.reach, a.least, a.strongest};
}

Magnitude operator+(const Magnitude& a, const Magnitude& b) {
  const bool same_sign = (a.low >= 0 && b.low >= 0) || (a.high <= 0 && b.high <= 0);
  // A sum past float32's range is infinite.
  const auto bound = [](double sum) { return round_to(DataType::kFloat, sum); };
  return tightened({bound(a.low + b.low), bound(a.high + b.high),
                    same_sign ? a.typical + b.typical : std::hypot(a.typical, b.typical),
                    same_sign ? a.reach + b.reach : std::hypot(a.reach, b.reach),
                    same_sign ? a.least + b.least : 0});
}

Magnitude operator*(const Magnitude& a, const Magnitude& b) {
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return tightened({round_to(DataType::kFloat, low), round_to(DataType::kFloat, high), a.typical * b.typical,
                    times(a.reach, b.reach), a.least * b.least});
}

Magnitude absolute(const Magnitude& a) {
  return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high), a.typical, a.reach, a.least};
}

Magnitude reciprocal(const Magnitude& a) {
  if (a.high < 0) return -reciprocal(-a);
  Magnitude result{.typical = 1 / a.typical, .reach = 1 / a.least, .least = 1 / a.reach};
  if (a.low >= 0) std::tie(result.low, result.high) = std::pair(1 / a.high, 1 / std::abs(a.low));
  return tightened(result);
}

Magnitude power(const Magnitude& a, double exponent) {
  if (exponent < 0) return reciprocal(power(a, -exponent));
  const Magnitude size = rising(absolute(a), [&](double x) { return std::pow(x, exponent); });
  return std::fmod(exponent, 2) == 1 && a.low < 0 ? Magnitude{-size.high, size.high, size.typical, size.reach}
                                                  : size;
}

Magnitude rising(const Magnitude& a, const std::function<double(double)>& function) {
  const double from = a.low >= 0 ? std::max(a.low, a.least) : std::max(a.low, -a.reach);
  const double to = std::max(from, std::min(a.high, a.reach));
  const auto at = [&](double x) { return function(std::clamp(x, from, to)); };
  const double typical =
      a.low >= 0 ? std::abs(at(a.typical)) : std::hypot(at(a.typical), at(-a.typical)) / std::sqrt(2);
  return tightened({function(a.low), function(a.high), typical,
                    std::max(std::abs(at(from)), std::abs(at(to))), std::max(at(from), 0.0)});
}

Magnitude mean_of(const Magnitude& a) {
  return {a.low, a.high, a.typical, a.reach,
          a.low >= 0 ? std::max(a.least, a.typical / kSpreadOfStatistics) : 0};
}

Magnitude sum_of(const Magnitude& a, double terms) {
  const Magnitude mean = mean_of(a);
  // There may be fewer terms than at the largest shape.
  return tightened({a.low >= 0 ? 0 : -INFINITY, a.high <= 0 ? 0 : INFINITY,
                    a.typical * (a.low >= 0 ? terms : std::sqrt(terms)),
                    std::max(a.typical * terms, a.reach) + a.reach, mean.least});
}

// Typically the terms are independent. At worst one operand lies along the other, and Cauchy-Schwarz applies.
Magnitude sum_of_products(const Magnitude& a, const Magnitude& b, double terms) {
  const auto length = [&](const Magnitude& one) {
    return std::max(one.strongest, one.typical) * std::sqrt(terms);
  };
  const double reach = times(length(a), length(b));
  if (a.low < 0 || b.low < 0)
    return Magnitude::about(std::min(a.typical * b.typical * std::sqrt(terms), reach), reach);
  // Powers and magnitudes are far from even, so their peaks count.
  const double typical = std::min(a.typical * b.typical * terms, reach);
  return tightened({0, INFINITY, typical, reach + (a * b).reach, typical / kSpreadOfStatistics});
}

Magnitude normalized(double count) { return Magnitude::about(1, std::sqrt(count)); }

// At worst one of them is 1.
Magnitude probabilities(double count) { return {0, 1, 1 / std::sqrt(count), 1}; }

Magnitude of_first(const Estimate& estimate) { return estimate[0]; }

Magnitude of_any(const Estimate& estimate) {
  std::optional<Magnitude> all;
  for (size_t i = 0; i < estimate.operands.size(); ++i) {
    const Value* input = estimate.node.inputs[i];
    if (input != nullptr && estimate.node.output() != nullptr &&
        input->type() == estimate.node.output()->type())
      all = all ? either(*all, estimate[i]) : estimate[i];
  }
  return all.value_or(Magnitude());
}

Magnitude of_any_or_zero(const Estimate& estimate) { return either(of_any(estimate), Magnitude::exactly(0)); }

Magnitude of_products(const Estimate& estimate) {
  const Node& node = estimate.node;
  if (estimate.operands.size() < 2) return {};
  double terms = kUsualCount;
  if (shapes_known(node)) {
    terms = estimate.count(operator_of(node).work(node, estimate.domain));
  } else if (const Value& weight = *node.inputs[1]; weight.fact.shape && weight.rank() > 1) {
    // A matrix may be either way round, and a filter has its outputs first.
    const double first = estimate.count(weight.shape()[0]);
    terms = std::max(estimate.count(weight) / first, weight.rank() == 2 ? first : 1);
  }
  const Magnitude sum = sum_of_products(estimate[0], estimate[1], terms);
  return estimate.operands.size() > 2 ? sum + estimate[2] : sum;
}

Magnitude of_gated(const Estimate& estimate) {
  Magnitude x = estimate[0];
  for (size_t bias = 1; bias < estimate.operands.size(); ++bias) x = x + estimate[bias];
  return Magnitude::about(x.typical / std::sqrt(2), x.reach);
}

Magnitude of_no_reals(const Estimate& /*estimate*/) { return Magnitude::between(0, 1); }

}  // namespace onnxfit
