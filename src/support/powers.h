// Powers of two that have the same bits on every system, as those of C libraries have not. They use only
// operations whose rounding IEEE 754 fixes.
#pragma once

#include <cmath>

namespace onnxfit {

inline double portable_log2(double positive) {
  int exponent = 0;
  double rest = 2 * std::frexp(positive, &exponent);
  double result = exponent - 1;
  for (int bit = 1; bit <= 52; ++bit) {
    rest *= rest;
    if (rest < 2) continue;
    rest /= 2;
    result += std::ldexp(1, -bit);
  }
  return result;
}

inline double portable_exp2(double exponent) {
  double rest = exponent - std::floor(exponent);
  double result = std::ldexp(1, static_cast<int>(std::floor(exponent)));
  double root = 2;
  while (rest > 0) {
    root = std::sqrt(root);
    rest *= 2;
    if (rest < 1) continue;
    rest -= 1;
    result *= root;
  }
  return result;
}

}  // namespace onnxfit
