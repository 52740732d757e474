// Lowers a Norm over groups of channels, with the activation that follows it, to ONNX Runtime's GroupNorm,
// which has the channels last.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// Statistics over space are folded across tiles only with the channels first.
bool needs_channels_first(const Context& context, const Graph& graph);

void fuse_group_norms(const Context& context, Graph& graph, const std::vector<DataType>& types);

}  // namespace onnxfit
