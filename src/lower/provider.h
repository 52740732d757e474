// The spellings that ONNX Runtime's CUDA provider runs fastest, where no kernels are generated.
#pragma once

#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// RMS norms, rotary embeddings and GELUs with their bias.
void lower_to_provider(const Context& context, Graph& graph, const Target& target);

// Keeps its optimiser from making a Gemm, whose bias takes a second product, and replaces its slow Pad.
void avoid_slow_kernels(const Context& context, Graph& graph, const Target& target);

}  // namespace onnxfit
