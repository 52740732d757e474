#include "cuda/exact.cuh"
#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

template <bool kIsWide>
__global__ void __launch_bounds__(kExactThreads)
    exact_attention(const __grid_constant__ Problem problem, const __grid_constant__ StoredMask mask, const unsigned* only_if) {
  in_fp32::run<kIsWide>(problem, mask, only_if);
}

}  // namespace

Kernel exact_kernel(bool is_wide) { return reinterpret_cast<Kernel>(is_wide ? exact_attention<true> : exact_attention<false>); }

}  // namespace onnxfit::kernels::cuda
