// Optimisers write nodes level by level, so that parallel branches are all alive at once. A stage is a range
// of the order, and could then never take one branch alone.
#pragma once

#include "analysis/sizes.h"
#include "ir/graph.h"

namespace onnxfit {

// Finishes one branch before the next, if clearly less is alive then. Returns whether it did.
bool order_by_branches(Graph& graph, const Measure& measure);

}  // namespace onnxfit
