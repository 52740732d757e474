#include "cuda/hopper.cuh"

namespace onnxfit::kernels::cuda {

template <class T>
void attend_hopper(const TensorProblem& problem, cudaStream_t stream) {
  // The fastest that were measured, among those whose fragments fit in the registers.
  constexpr HopperShape k40 = {.columns = 40, .keys = 128, .groups = 3, .slots = 8};
  constexpr HopperShape k64 = {.columns = 64, .keys = 128, .groups = 3, .slots = 8, .shared_columns = 64};
  constexpr HopperShape k80 = {.columns = 80, .keys = 96, .groups = 3, .slots = 6, .shared_columns = 80};
  constexpr HopperShape k128 = {.columns = 128, .keys = 64, .groups = 3, .slots = 8, .shared_columns = 128};
  constexpr HopperShape k160 = {.columns = 160, .keys = 96, .groups = 2, .slots = 6};
  constexpr HopperShape k256 = {.columns = 256, .keys = 64, .groups = 2, .slots = 5, .shared_columns = 256};
  constexpr HopperShape k512 = {
      .columns = 256, .keys = 48, .groups = 2, .slots = 3, .shared_columns = 128, .halves = 2};
  const int64_t size = std::max(problem.qk_size, problem.v_size);
  if (size <= 40) return launch_hopper<T, k40>(problem, stream);
  if (size <= 64) return launch_hopper<T, k64>(problem, stream);
  if (size <= 80) return launch_hopper<T, k80>(problem, stream);
  if (size <= 128) return launch_hopper<T, k128>(problem, stream);
  if (size <= 160) return launch_hopper<T, k160>(problem, stream);
  if (size <= 256) return launch_hopper<T, k256>(problem, stream);
  launch_hopper<T, k512>(problem, stream);
}

template void attend_hopper<__half>(const TensorProblem&, cudaStream_t);
template void attend_hopper<__nv_bfloat16>(const TensorProblem&, cudaStream_t);

}  // namespace onnxfit::kernels::cuda
