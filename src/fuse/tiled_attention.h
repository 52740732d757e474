// The fallback of the attention kernel: plain operators on a range of queries at a time.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// Replaces each KernelAttention. The nodes of its masks are cut with it.
void spell_in_tiles(Model& model, Domain& domain, Graph& graph, int64_t max_scores);

}  // namespace onnxfit
