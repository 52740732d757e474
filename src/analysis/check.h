// Whether the facts that passes have given their new values are true.
#pragma once

#include "ops/domain.h"
#include "profile/profile.h"

namespace onnxfit {

// Infers a copy of the model from nothing. Every type must be the same, and every size that only the inputs
// decide must be too, at the min, opt and max shapes. Throws InternalError.
void check_facts(const Model& model, const Domain& domain, const Profile& profile);

}  // namespace onnxfit
