// The kernels behind attend(), and what they are given.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "attention/problem.h"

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

// A problem for the tensor cores, whose Q, K and V are always 16 bits wide. If the element is fp32 they are
// fp16 copies, and the bias and Y are fp32.
struct TensorProblem : Problem {
  // For such copies: what each head of Q, K and V must be multiplied by.
  const float* q_units = nullptr;
  const float* k_units = nullptr;
  const float* v_units = nullptr;
};

// Each is instantiated for __half and __nv_bfloat16.
template <class T>
void attend_ampere(const TensorProblem& problem, cudaStream_t stream);
template <class T>
void attend_hopper(const TensorProblem& problem, cudaStream_t stream);

// In fp32, without tensor cores. If `only_if` is given, it does nothing unless that device word is set.
void attend_exact(const Problem& problem, const unsigned* only_if, cudaStream_t stream);

struct Narrowed {
  TensorProblem problem;
  const unsigned* lossy = nullptr;  // On the device: set if a head spans more magnitudes than fp16 holds.
};

int64_t narrowed_bytes(const Problem& problem);

// Copies fp32 operands to fp16, each head scaled by a power of two.
Narrowed narrow(const Problem& problem, void* scratch, cudaStream_t stream);

}  // namespace onnxfit::kernels::cuda
