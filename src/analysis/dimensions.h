// Completes a profile from the names that a model gives to the dimensions of its inputs.
#pragma once

#include "ir/graph.h"
#include "profile/profile.h"

namespace onnxfit {

// The file's name for it, or else "x.shape[2]".
std::string dimension_name(const Value& input, int axis);

// Adds the dynamic inputs that the profile leaves out. An axis that `dimensions` leaves out goes up to its
// size in `sample`. Throws InputError if a name is not the model's.
Profile with_dimensions(const Graph& graph, Profile profile, const NamedRanges& dimensions,
                        const InputShapes& sample = {});

}  // namespace onnxfit
