// Rewrites shape arithmetic, so that no large tensor is needed just for its shape.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Computes every size afresh from the model's inputs.
void detach_shapes(Model& model, Domain& domain);

// Only the sizes that are read from large values. The others may be what keeps tiles in order.
void detach_shapes_of(Model& model, Domain& domain, const std::function<bool(const Value&)>& is_large);

// A loop that makes no trips takes the shape of its empty stack from what a runtime can infer of its body,
// and rewrites hide that. So the body's results declare their fixed sizes.
void declare_body_results(Model& model);

}  // namespace onnxfit
