// The smallest shapes, for a user who gave only the largest.
#pragma once

#include "ir/graph.h"
#include "profile/profile.h"

namespace onnxfit {

// Lowers the min of the profile's `open_below` inputs as far as the graph is found to run, with no tensor
// empty. Overwrites the model's facts.
Profile with_least_shapes(Model& model, Profile profile);

}  // namespace onnxfit
