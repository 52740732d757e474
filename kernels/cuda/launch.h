// The kernels behind attend(), and what they are given.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "cuda/shapes.h"

namespace onnxfit::kernels::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
  }
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device), "find the current device");
  check(cudaDeviceGetAttribute(&value, attribute, device), "describe the device");
  return value;
}

// Kernels loop over their work, so a grid may be smaller than it.
inline constexpr int64_t kMaxBlocks = int64_t{1} << 30;

// One that was compiled with the library, or by it.
using Kernel = const void*;

template <class... Arguments>
void launch(Kernel kernel, dim3 grid, int threads, int shared_bytes, cudaStream_t stream,
            const Arguments*... arguments) {
  if (shared_bytes > 0)
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserve shared memory");
  const void* addresses[] = {static_cast<const void*>(arguments)...};
  check(cudaLaunchKernel(kernel, grid, threads, const_cast<void**>(addresses), shared_bytes, stream),
        "launch a kernel");
}

// For a stored mask. `shape` is a position among kHopperShapes or kAmpereShapes.
Kernel hopper_kernel(bool is_bfloat16, int shape);
Kernel ampere_kernel(bool is_bfloat16, int shape);
// In fp32, without tensor cores. The narrow one takes values of up to two tiles.
Kernel exact_kernel(bool is_wide);
Kernel joining_kernel();

// By a kernel, which need not queue behind copies from the host. Both places are aligned to 16 bytes.
void copy_on_device(const void* from, void* to, int64_t bytes, cudaStream_t stream);

struct Narrowed {
  TensorProblem problem;
  const unsigned* lossy = nullptr;  // On the device: set if a head spans more magnitudes than fp16 holds.
};

int64_t narrowed_bytes(const Problem& problem);

// Copies fp32 operands to fp16, each head scaled by a power of two.
Narrowed narrow(const Problem& problem, void* scratch, cudaStream_t stream);

}  // namespace onnxfit::kernels::cuda
