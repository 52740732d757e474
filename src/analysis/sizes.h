// The size of one tensor.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// The size that an expression takes: its upper bound over a profile, or its value at one point.
using Measure = std::function<int64_t(Expr)>;
Measure over_profile(const Domain& domain);
Measure at_point(Point point);

// kUnbounded when the shape or a bound is unknown.
int64_t elements_of(const Shape& shape, const Measure& measure);
int64_t elements_of(const Fact& fact, const Measure& measure);
int64_t bytes_of(const Fact& fact, const Measure& measure);

}  // namespace onnxfit
