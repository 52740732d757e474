// Fused rotary operators take one angle for each pair, where exports have one for each element.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// Whether both elements of each pair along the last axis are known to be equal.
bool has_equal_pairs(const Value& table, bool interleaved, const Model& model, Domain& domain);

}  // namespace onnxfit
