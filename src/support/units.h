// Sizes as people read them.
#pragma once

#include <cstdint>
#include <string>

namespace onnxfit {

inline constexpr int64_t kMiB = 1 << 20;

std::string format_bytes(int64_t bytes);  // "1.5 GiB"
std::string format_count(int64_t count);  // "2,147,483,647"

}  // namespace onnxfit
