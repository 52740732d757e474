// Bounds the sizes that depend on data by what they are on the user's inputs.
#pragma once

#include "profile/profile.h"
#include "runtime/session.h"

namespace onnxfit {

// Adds to the profile the bounds that the graph lacks, and says so in the warnings that it returns. Runs on
// the CPU only what those sizes need. Throws InputError if that does not run.
std::vector<std::string> measure_bounds(Model& model, Profile& profile, const Arrays& inputs,
                                        const Progress& progress);

}  // namespace onnxfit
