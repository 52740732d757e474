// Replaces one half of a row times the GELU of its other half by ONNX Runtime's BiasSplitGelu.
#pragma once

#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

void fuse_gated_gelus(const Context& context, Graph& graph, const Target& target);

}  // namespace onnxfit
