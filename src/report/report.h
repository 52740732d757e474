// Results as text for people, and as JSON for programs.
#pragma once

#include <string>
#include <string_view>

#include "split/split.h"

namespace onnxfit {

// A screenful, ending in a line end. Warnings are left to the caller.
std::string to_text(const InspectResult& result);
std::string to_text(const FitResult& result);
std::string to_text(const StagesResult& result);

// One object.
std::string to_json(const InspectResult& result);
std::string to_json(const FitResult& result);
std::string to_json(const StagesResult& result);
std::string failure_json(std::string_view message, bool does_not_fit);

std::string_view to_string(Numerics numerics);  // "same arithmetic", "reassociated" or "lower precision"

}  // namespace onnxfit
