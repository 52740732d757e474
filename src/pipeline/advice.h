// The flags that would let a model fit, where no rewrite alone can.
#pragma once

#include "driver/inspect.h"

namespace onnxfit {

// Each is empty if it does not apply.
std::string advice_on_outputs(const Inspection& inspection, const Limits& limits);
std::string advice_on_bounds(const Inspection& inspection);
std::string advice_on_loose_bounds(const Inspection& inspection, const std::vector<std::string>& names);
std::string advice_on_dimensions(const Profile& profile);

}  // namespace onnxfit
