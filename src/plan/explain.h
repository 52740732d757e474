// Says what stands in the way of a lower limit.
#pragma once

#include <string>

#include "plan/planner.h"

namespace onnxfit {

// Each names the tensor at fault, and on further lines what blocks each of its cuts.
std::string explain_oversize(Planner& planner);
std::string explain_peak(Planner& planner);

}  // namespace onnxfit
