#include <numbers>

#include "raise/matchers.h"
#include "raise/pattern.h"

namespace onnxfit {

Raising match_gelu(const Site& site) {
  using namespace pattern;
  constexpr double kCubic = 0.044715;
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Operator::Arithmetic last = arithmetic_of(&site.node);
  if (last != Operator::Arithmetic::kMultiply && last != Operator::Arithmetic::kDivide) return {};

  Gelu gelu;
  const Pattern x = slot(gelu.x);
  const auto power = [&](int exponent, double constant) {
    return product_of(constant, {power_of(x, exponent)}) | product_of(constant, std::vector(exponent, x));
  };
  const Pattern cubic = product_of(slope, {op("Add", {x, power(3, kCubic)})}) |
                        product_of(slope, {x, op("Add", {about(1), power(2, kCubic)})}) |
                        product_of(1, {x, op("Add", {about(slope), power(2, slope * kCubic)})});
  for (const bool by_tanh : {false, true}) {
    const Pattern gate =
        by_tanh ? op("Tanh", {cubic}) : op("Erf", {product_of(1 / std::numbers::sqrt2, {x})});
    const Pattern whole = product_of(0.5, {op("Add", {gate, about(1)}), x}) |
                          product_of(1, {op("Add", {product_of(0.5, {gate}), about(0.5)}), x});
    gelu.by_tanh = by_tanh;
    if (whole.matches(site.node.output()) && gelu.x->shape() == site.node.output()->shape())
      return [gelu](Builder& build) { return gelu.emit(build); };
    gelu.x = nullptr;
  }
  return {};
}

}  // namespace onnxfit
