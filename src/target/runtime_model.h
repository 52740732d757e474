// How a runtime spends memory and time, as data. docs/memory.md explains each member.
// As constructed, it takes the plain sum of the tensors that are alive.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ir/workspace.h"
#include "support/arithmetic.h"

namespace onnxfit {

struct RuntimeModel {
  enum class Arena {
    kNone,      // takes what is alive
    kPlanned,   // TensorRT's: laid out once for all shapes, beside the inputs and outputs
    kTouched,   // ONNX Runtime's, on a host: every page that it ever used stays resident
    kReserved,  // the same on a device, where whole regions count
    kHeap,      // WebAssembly's: one address range, which grows when no gap is large enough
    kPooled,    // WebGPU's: a freed buffer serves only a later one of its size class
  };

  bool depth_first = false;  // runs nodes when a walk back from the outputs needs them
  bool views = false;        // a Reshape copies nothing
  bool reuses_like_shapes = false;
  bool folds_constants = false;
  bool widens_float16 = false;
  bool fuses_elementwise = false;
  std::vector<DataType> fuses_attention;      // spelled in plain operators
  std::vector<DataType> scoreless_attention;  // in ONNX Runtime's own operators, with any mask
  std::vector<Workspace::Kind> workspaces;
  Arena arena = Arena::kNone;
  std::vector<std::array<int64_t, 2>> size_classes;  // of a pool, rising: bytes, and how many it keeps
  int64_t release_delay = 0;                         // the kernels that may run before it gets a buffer back
  bool opens_data_files = true;                      // else its caller has to hand them over
  bool memory_pattern = false;
  bool repacks_weights = false;  // on the host, so a Loop's body must hold those of its convolutions
  bool orders_by_data = false;   // it works out every size before it schedules anything
  bool streams_weights = false;  // the user's choice and no key of a file; see cost/streaming.h
  int64_t base_bytes = 0;
  int64_t node_bytes = 0;
  int64_t subgraph_bytes = 0;  // on CUDA each has a stream of its own, with cuBLAS's and cuDNN's handles
  int64_t margin_percent = 0;

  int64_t bytes_per_second = 2'000'000'000'000;
  int64_t multiply_adds_per_second = 100'000'000'000'000;
  int64_t nodes_per_second = 200'000;
  int64_t least_tile_bytes = 0;  // tiles shrink to this size where that costs next to no time; 0 for never

  int64_t fixed_bytes(int64_t nodes, int64_t subgraphs) const {
    return saturating_add(base_bytes, saturating_add(saturating_mul(nodes, node_bytes),
                                                     saturating_mul(subgraphs, subgraph_bytes)));
  }
};

}  // namespace onnxfit
