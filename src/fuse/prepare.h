// Rewrites that pay only because their results are fused afterwards.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// Where an attention reads several products of one tensor as they are, makes them one product.
void merge_projections(const Context& context, Graph& graph, int64_t max_elements);

// Takes a maximum over many axes along the last one first, which a region can do.
void fold_rows_first(const Context& context, Graph& graph);

}  // namespace onnxfit
