#include <utility>

#include "cuda/hopper.cuh"
#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

template <class T, int kIndex>
__global__ void __launch_bounds__(kHopperShapes[kIndex].threads(), 1)
    hopper_attention(const __grid_constant__ TensorProblem problem, const __grid_constant__ StoredMask mask,
                     const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  run_hopper<T, kIndex>(problem, mask, k, v);
}

template <class T, int... kIndices>
Kernel pick(int index, std::integer_sequence<int, kIndices...>) {
  const Kernel all[] = {reinterpret_cast<Kernel>(hopper_attention<T, kIndices>)...};
  return all[index];
}

}  // namespace

Kernel hopper_kernel(bool is_bfloat16, int shape) {
  constexpr auto kAll = std::make_integer_sequence<int, kShapes>();
  return is_bfloat16 ? pick<BFloat>(shape, kAll) : pick<Half>(shape, kAll);
}

}  // namespace onnxfit::kernels::cuda
