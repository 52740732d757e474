// Measures how large each float32 value of a model is on the user's inputs.
#pragma once

#include "analysis/magnitudes.h"
#include "runtime/session.h"

namespace onnxfit {

// Runs the model once on the CPU. Values inside subgraphs are not seen. Throws InputError if it does not run.
Observations observe(const Model& model, const Arrays& inputs, const Progress& progress);

}  // namespace onnxfit
