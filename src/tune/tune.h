// Rewrites that save time and no memory: the operators and the layout that ONNX Runtime's CUDA provider runs
// best.
#pragma once

#include <functional>
#include <vector>

#include "ops/domain.h"
#include "rewrite/record.h"
#include "target/target.h"

namespace onnxfit {

// Values that are `large` will be cut into tiles.
std::vector<RewriteRecord> tune(Model& model, Domain& domain, Graph& graph, const Target& target,
                                const std::function<bool(const Value&)>& is_large);

}  // namespace onnxfit
