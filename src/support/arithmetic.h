// 64-bit arithmetic on sizes and offsets that never wraps around.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "support/error.h"

namespace onnxfit {

// Stands for "no upper bound", and for any size that does not fit in 64 bits.
inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

class OverflowError : public InputError {
 public:
  OverflowError(int64_t a, char op, int64_t b)
      : InputError("the size {} {} {} overflows 64 bits; check the model's shapes and the profile", a, op,
                   b) {}
};

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw OverflowError(a, '+', b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw OverflowError(a, '*', b);
  return product;
}

// For non-negative sizes.
inline int64_t saturating_add(int64_t a, int64_t b) { return a > kUnbounded - b ? kUnbounded : a + b; }

inline int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kUnbounded : product;
}

// Rounds a non-negative estimate up.
inline int64_t whole_number(double value) {
  return value >= 0x1p63 ? kUnbounded : static_cast<int64_t>(std::ceil(value));
}

// For a positive divisor.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

}  // namespace onnxfit
