// Says why no plan keeps the goals.
#pragma once

#include <string>

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// Names the tensor at fault, what blocks each of its cuts, and the least limit for which a plan was found.
// `reserved_bytes` is the part of the user's budget that the goals leave out.
std::string explain_failure(Survey& survey, const Plan& plan, const TileGoals& goals, double reserved_bytes);

}  // namespace onnxfit
