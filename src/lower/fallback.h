// The local functions that stand in for onnxfit's attention operator where its library is not loaded.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Their queries are cut into enough tiles that no node's scores have more than `max_elements`.
void add_attention_fallbacks(Model& model, const Domain& domain, int64_t max_elements);

}  // namespace onnxfit
