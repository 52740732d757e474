// ONNX Runtime's optimizer draws a Cast into two of its fusions, and then crashes or makes a node of mixed
// types. Removing or adding a node beside a Cast can bring either about.
#pragma once

#include "ops/builder.h"

namespace onnxfit {

// Puts a Reshape that changes nothing after each such Cast.
void fence_casts(Model& model, Domain& domain);

}  // namespace onnxfit
