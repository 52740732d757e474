#include <utility>

#include "cuda/ampere.cuh"
#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

template <class T, int kIndex>
__global__ void __launch_bounds__(kAmpereShapes[kIndex].threads())
    ampere_attention(const __grid_constant__ TensorProblem problem, const __grid_constant__ StoredMask mask) {
  run_ampere<T, kIndex>(problem, mask);
}

template <class T, int... kIndices>
Kernel pick(int index, std::integer_sequence<int, kIndices...>) {
  const Kernel all[] = {reinterpret_cast<Kernel>(ampere_attention<T, kIndices>)...};
  return all[index];
}

// One block for each query, and one thread for each two columns.
__global__ void join_partials(const __grid_constant__ TensorProblem problem) {
  const int width = kPartialHeader + problem.v_size;
  const float* const rows = problem.partials + int64_t{blockIdx.x} * problem.splits * width;
  float reference = -FLT_MAX;
  for (int split = 0; split < problem.splits; ++split) reference = fmaxf(reference, rows[split * width]);
  float sum = 0;
  float2 output = {};
  for (int split = 0; split < problem.splits; ++split) {
    const float* const row = rows + split * width;
    const float decay = exp2f((row[0] - reference) * row[2]);
    sum += row[1] * decay;
    output.x += row[kPartialHeader + 2 * threadIdx.x] * decay;
    output.y += row[kPartialHeader + 2 * threadIdx.x + 1] * decay;
  }
  const float factor = sum == 0 ? problem.blind : 1 / sum;
  const int64_t head = blockIdx.x / problem.queries;
  const int64_t at = problem.y.strides.offset(head / problem.heads, head % problem.heads, blockIdx.x % problem.queries) / 2 + threadIdx.x;
  output = {output.x * factor, output.y * factor};
  if (problem.element == Element::kFloat32) {
    static_cast<float2*>(problem.y.data)[at] = output;
  } else {
    static_cast<uint32_t*>(problem.y.data)[at] =
        problem.element == Element::kFloat16 ? pack<Half>(output.x, output.y) : pack<BFloat>(output.x, output.y);
  }
}

}  // namespace

Kernel ampere_kernel(bool is_bfloat16, int shape) {
  constexpr auto kAll = std::make_integer_sequence<int, kShapes>();
  return is_bfloat16 ? pick<BFloat>(shape, kAll) : pick<Half>(shape, kAll);
}

Kernel joining_kernel() { return reinterpret_cast<Kernel>(join_partials); }

}  // namespace onnxfit::kernels::cuda
