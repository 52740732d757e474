// Finds in a log what failed, and for what lack.
#pragma once

#include <string_view>

#include "log/log.h"

namespace onnxfit {

// The text is unwrapped.
void find_failure(std::string_view text, Log& log);

}  // namespace onnxfit
