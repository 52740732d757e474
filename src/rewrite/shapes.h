// Rewrites shape arithmetic, so that no large tensor is needed just for its shape.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Computes every size afresh from the model's inputs.
//
// A size that turns out to be constant may feed a factor, as a head's width does. A runtime would then fold
// that into a product, which rounds in another way than the original did. `keeps_factors_late` prevents that.
void detach_shapes(Model& model, Domain& domain, bool keeps_factors_late = false);

// A loop that makes no trips takes the shape of its empty stack from what a runtime can infer of its body,
// and rewrites hide that. So the body's results declare their fixed sizes.
void declare_body_results(Model& model);

}  // namespace onnxfit
