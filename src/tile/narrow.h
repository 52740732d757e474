// Moves a slice of a large value up to the nodes that compute it, so that only what is read is computed.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/record.h"

namespace onnxfit {

// Narrows each such value along one axis.
std::vector<RewriteRecord> narrow_to_selections(Model& model, Domain& domain, Graph& graph,
                                                const std::function<bool(const Value&)>& is_large);

}  // namespace onnxfit
