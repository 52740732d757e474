// What generated code loads, stores and folds with.
#pragma once

#include "cuda/float16.cuh"
#include "program/functions.h"

namespace onnxfit::kernels::cuda {

// Addresses of tensors, then sizes.
template <int kCount>
struct Arguments {
  uint64_t words[kCount > 0 ? kCount : 1];
};

// Up to 16 bytes of neighbouring elements.
template <class T, int kCount>
struct Vector {
  static constexpr int kBytes = kCount * sizeof(T);

  uint32_t words[(kBytes + 3) / 4] = {};

  template <class Index>
  ONNXFIT_DEVICE static Vector load(uint64_t tensor, Index at, bool is_wanted) {
    Vector vector;
    const void* from = reinterpret_cast<const T*>(tensor) + at;
    if (!is_wanted) return vector;
    if constexpr (kBytes == 16) {
      const uint4 all = __ldg(static_cast<const uint4*>(from));
      vector = {{all.x, all.y, all.z, all.w}};
    } else if constexpr (kBytes == 8) {
      const uint2 all = __ldg(static_cast<const uint2*>(from));
      vector = {{all.x, all.y}};
    } else if constexpr (kBytes == 4) {
      vector = {{__ldg(static_cast<const uint32_t*>(from))}};
    } else if constexpr (kBytes == 2) {
      vector = {{__ldg(static_cast<const uint16_t*>(from))}};
    } else {
      vector = {{__ldg(static_cast<const uint8_t*>(from))}};
    }
    return vector;
  }

  ONNXFIT_DEVICE auto operator[](int i) const {
    const uint32_t word = words[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8;
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(word);
    } else if constexpr (sizeof(T) == 8) {
      return static_cast<int64_t>(uint64_t{words[2 * i + 1]} << 32 | word);
    } else if constexpr (sizeof(T) == 2) {
      return static_cast<float>(T{static_cast<uint16_t>(word)});
    } else {
      return sizeof(T) == 1 ? static_cast<int>((word & 0xff) != 0) : static_cast<int>(word);
    }
  }

  template <class Index, class Value>
  ONNXFIT_DEVICE static void store(uint64_t tensor, Index at, const Value (&values)[kCount]) {
    uint32_t words[(kBytes + 3) / 4] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        words[i] = __float_as_uint(values[i]);
      } else if constexpr (sizeof(T) == 8) {
        words[2 * i] = values[i], words[2 * i + 1] = values[i] >> 32;
      } else if constexpr (sizeof(T) == 2) {
        if (i % 2 == 0) words[i / 2] = pack<T>(values[i], values[(i + 1) % kCount]);
      } else {
        words[i * sizeof(T) / 4] |= static_cast<uint32_t>(static_cast<T>(values[i])) << i * sizeof(T) % 4 * 8;
      }
    }
    void* to = reinterpret_cast<T*>(tensor) + at;
    if constexpr (kBytes == 16) {
      __stwb(static_cast<uint4*>(to), uint4{words[0], words[1], words[2], words[3]});
    } else if constexpr (kBytes == 8) {
      __stwb(static_cast<uint2*>(to), uint2{words[0], words[1]});
    } else if constexpr (kBytes == 4) {
      *static_cast<uint32_t*>(to) = words[0];
    } else if constexpr (kBytes == 2) {
      *static_cast<uint16_t*>(to) = words[0];
    } else {
      *static_cast<uint8_t*>(to) = words[0];
    }
  }
};

ONNXFIT_DEVICE bool is_inside(int at, int count) {
  return static_cast<unsigned>(at) < static_cast<unsigned>(count);
}
ONNXFIT_DEVICE bool is_inside(int64_t at, int64_t count) {
  return static_cast<uint64_t>(at) < static_cast<uint64_t>(count);
}

struct RowSum {
  ONNXFIT_DEVICE float operator()(float a, float b) const { return a + b; }
};

struct RowMax {
  ONNXFIT_DEVICE float operator()(float a, float b) const { return larger(a, b); }
  template <class T>
  ONNXFIT_DEVICE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Folds over the kThreads neighbours that share a row. The whole block must call it.
template <int kThreads, class Fold, class T>
ONNXFIT_DEVICE T across(T value) {
  constexpr int kWarp = 32;
#pragma unroll
  for (int step = 1; step < kThreads && step < kWarp; step *= 2)
    value = Fold()(value, __shfl_xor_sync(~0U, value, step));
  if constexpr (kThreads > kWarp) {
    __shared__ T parts[kWarp];
    __syncthreads();
    if (threadIdx.x % kWarp == 0) parts[threadIdx.x / kWarp] = value;
    __syncthreads();
    const T* own = parts + threadIdx.x / kThreads * (kThreads / kWarp);
    value = own[0];
#pragma unroll
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = Fold()(value, own[warp]);
  }
  return value;
}

}  // namespace onnxfit::kernels::cuda
