// What --stream-weights adds to `fit`. Plans are priced with every weight streamed that can be, so their
// prices depend on no budget. What the chosen one leaves of the budget goes to weights that stay resident.
#pragma once

#include "cost/streaming.h"
#include "driver/compilation.h"

namespace onnxfit {

// Nothing if the target can stream weights.
std::optional<std::string> why_no_streaming(const Target& target);

// Whether only the kernel library can stream them.
bool streams_by_kernels(const Target& target);

// The pass. It splits the weights that are too large to be streamed whole.
void prepare_streaming(Compilation& compilation);

// The model as a reader of its file sees it, with at most `spare_bytes` spent on resident weights, and on
// those that arrive early.
Model as_written(const Model& model, const FitSettings& settings, int64_t spare_bytes = 0);

// Streams as little as keeps the budget, and says so in the record of the pass.
void stream_within(int64_t budget, Model& model, const FitSettings& settings,
                   std::vector<RewriteRecord>& rewrites);

}  // namespace onnxfit
