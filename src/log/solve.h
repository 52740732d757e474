// Works back from the bytes or the dimensions in a log to the shapes of the inputs.
#pragma once

#include "ir/graph.h"
#include "log/log.h"

namespace onnxfit {

// For the profile's open dimensions. `given` may hold others of the same inputs. Infers the model's facts
// again.
Solution solve_dimensions(const Log& log, Model& model, const Profile& profile, const NamedRanges& given);

}  // namespace onnxfit
