// The attention that a compiler such as TensorRT finds in plain operators, and runs as one kernel.
#pragma once

#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace onnxfit {

// The values between its two matrix products, which are never stored. `types` are those that it fuses.
std::unordered_set<const Value*> fused_scores(const Graph& graph, const std::vector<DataType>& types);

}  // namespace onnxfit
