// Attention on the current CUDA device. Needs no CUDA header. Failures are thrown as std::runtime_error.
#pragma once

#include <cstdint>

#include "attention/problem.h"

namespace onnxfit::kernels::cuda {

enum class Path : uint8_t {
  kFastest,
  kAmpere,  // mma.sync, even on a card that has something faster
  kHopper,  // wgmma; needs compute capability 9.0
};

struct Options {
  Path path = Path::kFastest;
  // Whether fp32 operands may be rounded to 11 significant bits, as TF32 rounds them.
  bool allow_tf32 = true;
};

// False under NVIDIA_TF32_OVERRIDE=0, which turns TF32 off in TensorRT, cuBLAS and cuDNN too.
bool environment_allows_tf32();

// As 10 * major + minor; 0 without a usable card.
int compute_capability();

// Reads no pointer of the problem. Zero except for fp32, where it is half the size of Q, K and V.
int64_t scratch_bytes(const Problem& problem);

// Queues the work on `stream`, a cudaStream_t, with no allocation or synchronisation.
void attend(const Problem& problem, const Options& options, void* scratch, void* stream);

}  // namespace onnxfit::kernels::cuda
