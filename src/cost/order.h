// The order in which a runtime runs the nodes of a graph.
#pragma once

#include <vector>

#include "cost/guess.h"
#include "ir/graph.h"

namespace onnxfit {

// ONNX Runtime's: back from the last node that nothing reads, and always to the latest operand first.
std::vector<Node*> depth_first_order(const Graph& graph, const Guess& guess);

}  // namespace onnxfit
