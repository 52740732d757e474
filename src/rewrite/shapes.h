// Rewrites shape arithmetic, so that no large tensor is needed just for its shape.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Computes every size afresh from the model's inputs.
void detach_shapes(Model& model, Domain& domain);

// A loop that makes no trips takes the shape of its empty stack from what a runtime can infer of its body,
// and rewrites hide that. So the body's results declare their fixed sizes.
void declare_body_results(Model& model);

}  // namespace onnxfit
