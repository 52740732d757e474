#include "cuda/ampere.cuh"

namespace onnxfit::kernels::cuda {

template <class T>
void attend_ampere(const TensorProblem& problem, cudaStream_t stream) {
  const int64_t size = std::max(problem.qk_size, problem.v_size);
  if (size <= 48) return launch_ampere<T, AmpereShape{.columns = 48, .keys = 64}>(problem, stream);
  if (size <= 64) return launch_ampere<T, AmpereShape{.columns = 64, .keys = 64}>(problem, stream);
  if (size <= 80) return launch_ampere<T, AmpereShape{.columns = 80, .keys = 64}>(problem, stream);
  if (size <= 128) return launch_ampere<T, AmpereShape{.columns = 128, .keys = 64}>(problem, stream);
  if (size <= 160) return launch_ampere<T, AmpereShape{.columns = 160, .keys = 32}>(problem, stream);
  if (size <= 256) return launch_ampere<T, AmpereShape{.columns = 256, .keys = 32}>(problem, stream);
  launch_ampere<T, AmpereShape{.columns = 256, .keys = 32, .halves = 2}>(problem, stream);
}

template void attend_ampere<__half>(const TensorProblem&, cudaStream_t);
template void attend_ampere<__nv_bfloat16>(const TensorProblem&, cudaStream_t);

}  // namespace onnxfit::kernels::cuda
