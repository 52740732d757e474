// Converts a float32 model to float16 or bfloat16, except where that would overflow or lose too much.
#pragma once

#include "precision/options.h"
#include "raise/spellings.h"
#include "rewrite/context.h"

namespace onnxfit {

// Keeps the types of the facts up to date, but not their contents. Weights are converted when they are read.
// Returns whether anything was converted, and then the spellings no longer hold.
bool lower_precision(const Context& context, const Spellings& spellings, const PrecisionOptions& options);

}  // namespace onnxfit
