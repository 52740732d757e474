// Register fragments, which mma.sync and wgmma lay out alike.
//
// A warp holds 16 rows. In each block of 8 columns, a thread holds two adjacent entries of row `lane / 4`,
// then the two that are 8 rows below. Accumulators take a register an entry; operands take one a pair.
#pragma once

#include "cuda/float16.cuh"
#include "cuda/shapes.h"

namespace onnxfit::kernels::cuda {

inline constexpr unsigned kAllLanes = 0xffffffff;

ONNXFIT_DEVICE int lane() { return threadIdx.x % kWarpSize; }

// Tells the compiler that the whole warp agrees on a value, and keeps it from computing the value again.
template <class Word>
ONNXFIT_DEVICE Word uniform(Word value) {
  return __shfl_sync(kAllLanes, value, 0);
}

ONNXFIT_DEVICE int warp_index() { return uniform(threadIdx.x / kWarpSize); }

ONNXFIT_DEVICE int row_of_pair(int pair) { return lane() / 4 + pair % 2 * 8; }
ONNXFIT_DEVICE int column_of_pair(int pair) { return pair / 2 * 8 + lane() % 4 * 2; }

ONNXFIT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// When two warps each hold half of the head, each has a partial sum of the same scores. One publishes its
// own and, after a barrier, adds its partner's. A slot holds kCount floats for each lane.
template <int kCount>
ONNXFIT_DEVICE void publish(const float (&scores)[kCount], float4* slot) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    slot[i / 4 * kWarpSize + lane()] = {scores[i], scores[i + 1], scores[i + 2], scores[i + 3]};
  }
}

template <int kCount>
ONNXFIT_DEVICE void add_published(float (&scores)[kCount], const float4* slot) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 other = slot[i / 4 * kWarpSize + lane()];
    scores[i] += other.x;
    scores[i + 1] += other.y;
    scores[i + 2] += other.z;
    scores[i + 3] += other.w;
  }
}

}  // namespace onnxfit::kernels::cuda
