// Replaces one half of a row times the GELU of its other half by ONNX Runtime's BiasSplitGelu.
#pragma once

#include <vector>

#include "ops/operator.h"
#include "rewrite/record.h"
#include "target/target.h"

namespace onnxfit {

std::vector<RewriteRecord> fuse_gated_gelus(Model& model, Domain& domain, Graph& graph, const Target& target);

}  // namespace onnxfit
