// Plans and emits tiles for every graph of a model, and cuts the tiles again until the limits hold.
#pragma once

#include "driver/compilation.h"
#include "ops/domain.h"

namespace onnxfit {

// What the weights leave of the budget; 0 without one.
int64_t live_budget(const Model& model, const Limits& limits);

// Whether the value is over its limit, or takes `1 / share` of that budget.
bool is_large(const Value& value, const Domain& domain, const Limits& limits, int64_t budget, int64_t share);

// Throws DoesNotFit. The domain is replaced when the model is inferred again.
void tile_in_rounds(Compilation& compilation);

}  // namespace onnxfit
