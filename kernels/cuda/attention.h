// Attention on the current CUDA device. Needs no CUDA header. Failures are thrown as std::runtime_error.
#pragma once

#include <cstdint>
#include <vector>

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
  // Whether blocks may share out the keys of a few queries. Then a smaller problem may need more scratch memory.
  bool may_split = false;
};

// The kernels that a problem gets.
struct Route {
  bool is_hopper = false;
  int shape = 0;
  int queries = 0, keys = 0;  // in a tile
  bool is_wide = false;       // for the exact kernel
};

// The same kernels around a generated mask.
struct MaskKernels {
  const void* tensor = nullptr;
  const void* exact = nullptr;
  const void* listing = nullptr;  // null if no tile is ever skipped
  bool lists_by_batch = false, lists_by_query = false;
  std::vector<uint64_t> arguments;
};

// False under NVIDIA_TF32_OVERRIDE=0, which turns TF32 off in TensorRT, cuBLAS and cuDNN too.
bool environment_allows_tf32();

// As 10 * major + minor; 0 without a usable card.
int compute_capability();
// The same, but throws if the kernels cannot run on the card.
int usable_capability();

Route route_of(const Problem& problem, Path path, int capability);

// Reads no pointer of the problem. For fp32 it is half the size of Q, K and V.
int64_t scratch_bytes(const Problem& problem, const Options& options = {}, const MaskKernels* mask = nullptr);

// Queues the work on `stream`, a cudaStream_t, with no allocation or synchronisation.
void attend(const Problem& problem, const Options& options, void* scratch, void* stream, const MaskKernels* mask = nullptr);

}  // namespace onnxfit::kernels::cuda
