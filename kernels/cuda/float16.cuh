// The two 16-bit types. CUDA's own headers for them are not at hand where kernels are compiled at run time.
#pragma once

#include "attention/standard.h"

#define ONNXFIT_DEVICE __device__ __forceinline__

namespace onnxfit::kernels::cuda {

struct Half {
  uint16_t bits;

  ONNXFIT_DEVICE explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct BFloat {
  uint16_t bits;

  ONNXFIT_DEVICE explicit operator float() const { return __uint_as_float(uint32_t{bits} << 16); }
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Half>;

template <class T>
ONNXFIT_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (kIsHalf<T>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Unlike fmaxf, this keeps a NaN.
ONNXFIT_DEVICE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace onnxfit::kernels::cuda
