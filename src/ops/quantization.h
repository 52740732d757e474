// What the operators that quantise their operand by its own range share.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// The three results of DynamicQuantizeLinear, as two reductions and a map. The last two define `old`, if
// given.
Values quantize_by_range(Builder& build, Value* x, const Values& old = {});

}  // namespace onnxfit
