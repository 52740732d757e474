#include "analysis/sizes.h"

#include <algorithm>

namespace onnxfit {

Measure over_profile(const Domain& domain) {
  return [&domain](Expr expr) { return domain.ranges().upper(expr); };
}

Measure at_point(Point point) {
  return [point = std::move(point)](Expr expr) { return point(expr); };
}

int64_t elements_of(const Shape& shape, const Measure& measure) {
  int64_t elements = 1;
  for (const Expr size : shape) elements = saturating_mul(elements, std::max<int64_t>(measure(size), 0));
  const bool trades_off = elements != kUnbounded && std::ranges::any_of(shape, is_quotient);
  return trades_off ? std::clamp<int64_t>(measure(product(shape)), 0, elements) : elements;
}

int64_t elements_of(const Fact& fact, const Measure& measure) {
  return fact.shape ? elements_of(*fact.shape, measure) : kUnbounded;
}

int64_t bytes_of(const Fact& fact, const Measure& measure) {
  if (const auto& pieces = fact.pieces) {
    Shape shape = pieces->shape;
    if (!pieces->ragged_axis) shape.push_back(pieces->count);
    return bytes_of({pieces->type, shape}, measure);
  }
  const int64_t elements = elements_of(fact, measure);
  return elements == kUnbounded ? kUnbounded : byte_size(fact.type, elements);
}

}  // namespace onnxfit
