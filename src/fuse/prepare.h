// Rewrites that pay only because their results are fused afterwards.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// Where an attention reads several products of one tensor as they are, makes them one product.
void merge_projections(const Context& context, Graph& graph, int64_t max_elements);

// Spells out each Einsum that would transpose its operands in passes of its own.
void open_einsums(const Context& context);

// Spells out each norm that a fallback could not hold.
void open_foreign_norms(const Context& context);

// Takes a maximum over many axes along the last one first, which a region can do.
void fold_rows_first(const Context& context, Graph& graph);

}  // namespace onnxfit
