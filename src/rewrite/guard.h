// The check that a rewritten model runs only where the rewrites hold.
#pragma once

#include "ops/builder.h"

namespace onnxfit {

// Keeps the values whose sizes only the file declares or a bound limits, since the guard may read them.
void pin_declared_values(Model& model, const Domain& domain);

// Makes the model fail at shapes that break the domain's assumptions. The profile has no such shape.
// Throws DoesNotFit if an assumption cannot be checked.
void guard_assumptions(Model& model, Domain& domain);

}  // namespace onnxfit
