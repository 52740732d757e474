// Replaces a normalisation over groups of channels, with the scaling and activation that follow it, by ONNX
// Runtime's GroupNorm, which has the channels last.
#pragma once

#include <vector>

#include "ops/operator.h"
#include "rewrite/record.h"

namespace onnxfit {

std::vector<RewriteRecord> fuse_group_norms(Model& model, Domain& domain, Graph& graph,
                                            const std::vector<DataType>& types);

}  // namespace onnxfit
