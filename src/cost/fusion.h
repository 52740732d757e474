// The values that a compiler such as TensorRT never stores, because it runs their nodes as one kernel.
#pragma once

#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace onnxfit {

// The least head size from `size` on for which attention is fused; nothing if there is none.
std::optional<int64_t> fused_head_size(Expr size);

// Those between the two matrix products of attention. `types` are the ones that it fuses.
std::unordered_set<const Value*> fused_scores(const Graph& graph, const std::vector<DataType>& types);

// Those that are computed element by element for one reader, which is elementwise too or a sum.
std::unordered_set<const Value*> fused_elements(const Graph& graph);

}  // namespace onnxfit
