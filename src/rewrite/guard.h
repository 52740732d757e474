// The check that a rewritten model runs only where the rewrites hold.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Makes the model fail at shapes that break the domain's assumptions. The profile has no such shape.
void guard_assumptions(Model& model, Domain& domain);

}  // namespace onnxfit
