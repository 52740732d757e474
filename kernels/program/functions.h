// The functions that the steps of a program call, on the host and in generated code alike.
#pragma once

#include "attention/standard.h"

#ifdef __CUDACC_RTC__
#include "cuda/float16.cuh"
#else
#include "attention/elements.h"
#endif

namespace onnxfit::kernels {

// Data may overflow, and then wraps around. Generated code uses 32 bits only where nothing can.
inline int plus(int a, int b) { return a + b; }
inline int times(int a, int b) { return a * b; }
inline int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
inline int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
inline int64_t to_int32(int64_t a) { return static_cast<int>(a); }

// Of indices, which are negative only where the result does not matter.
template <class T>
T quotient(T a, T b) {
  return (a < 0 ? 0 : a) / (b < 1 ? 1 : b);
}
template <class T>
T rest_of(T a, T b) {
  return (a < 0 ? 0 : a) % (b < 1 ? 1 : b);
}

template <class T>
T floor_div(T a, T b) {
  if (b == 0 || b == -1) return times(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

#ifdef __CUDACC_RTC__
inline int64_t truncated(float a) { return __float2ll_rz(a); }
inline float sigmoid(float a) { return __fdividef(1, 1 + __expf(-a)); }
inline float to_float16(float a) {
  return static_cast<float>(cuda::Half{static_cast<uint16_t>(cuda::pack<cuda::Half>(a, 0))});
}
inline float to_bfloat16(float a) { return __uint_as_float(cuda::pack<cuda::BFloat>(0, a)); }

using cuda::larger;
inline float smaller(float a, float b) { return -larger(-a, -b); }
#else
inline int64_t truncated(float a) { return std::abs(a) < 0x1p63F ? static_cast<int64_t>(a) : INT64_MIN; }
inline float sigmoid(float a) { return 1 / (1 + std::exp(-a)); }
inline float to_float16(float a) { return static_cast<float>(Float16(a)); }
inline float to_bfloat16(float a) { return static_cast<float>(BFloat16(a)); }
inline float larger(float a, float b) { return a > b || std::isnan(a) ? a : b; }
inline float smaller(float a, float b) { return a < b || std::isnan(a) ? a : b; }
#endif

}  // namespace onnxfit::kernels
