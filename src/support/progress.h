// How long work tells its caller that it is alive, and how the caller stops it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace onnxfit {

// Called often with a stage's name and its progress; `total` is 0 when unknown. It may throw to cancel.
using Progress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

inline void ignore_progress(std::string_view /*stage*/, int64_t /*done*/, int64_t /*total*/) {}

}  // namespace onnxfit
