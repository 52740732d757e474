// ONNX Runtime's CPU provider computes float16 in float32, and keeps it so from node to node. That hides the
// overflow and underflow that a GPU has.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// Whether any node has a result of this type. Both functions need the model's facts.
bool computes_in(const Model& model, DataType type);

// Makes every float16 result infinite beyond 65,504, and a multiple of 2^-24 near zero, by float32 arithmetic
// that no optimizer removes. What happens inside an operator stays wide, as in a GPU's sums and norms. Values
// keep their names. The facts are incomplete afterwards.
void confine_fp16(Model& model);

}  // namespace onnxfit
