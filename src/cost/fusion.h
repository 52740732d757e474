// What a runtime makes of neighbouring nodes: values that it never stores, and weights that it rewrites.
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

// The convolutions whose filters a runtime on a host copies as it loads. A plain one of a signal or a volume
// reads them where they are, unless a scale after it is folded into them.
std::unordered_set<const Node*> repacked_convolutions(const Graph& graph);

// Whether the operand is a Transpose that a runtime lets this product read in place, if both are in one
// graph.
bool is_read_transposed(const Node& node, const Value* operand);

}  // namespace onnxfit
