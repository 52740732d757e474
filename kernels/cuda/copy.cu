#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) copy_bytes(const char* from, char* to, int64_t bytes) {
  const int64_t at = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * static_cast<int64_t>(sizeof(uint4));
  if (at + static_cast<int64_t>(sizeof(uint4)) <= bytes) {
    *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at);
    return;
  }
  for (int64_t i = at; i < bytes; ++i) to[i] = from[i];
}

}  // namespace

void copy_on_device(const void* from, void* to, int64_t bytes, cudaStream_t stream) {
  const int64_t blocks = ceil_div<int64_t>(bytes, kThreads * sizeof(uint4));
  copy_bytes<<<blocks, kThreads, 0, stream>>>(static_cast<const char*>(from), static_cast<char*>(to), bytes);
  check(cudaGetLastError(), "copy a weight");
}

}  // namespace onnxfit::kernels::cuda
