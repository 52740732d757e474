// What the account leaves out of the weights under --stream-weights.
#pragma once

#include "cost/timeline.h"

namespace onnxfit {

// Smaller weights are not worth it.
inline constexpr int64_t kLeastStreamedBytes = 64 << 10;

// TensorRT streams any model's weights. In ONNX Runtime the model must leave them in their data file: mapped
// on a CPU, and sent by the kernel library to a device.
bool streams_by_itself(const RuntimeModel& runtime);
bool leaves_weights_in_file(const RuntimeModel& runtime);
bool sends_weights(const RuntimeModel& runtime);

struct Streamed {
  std::unordered_set<const Value*> weights;
  int64_t ring_bytes = 0;
};

// The weights that only the library's nodes read, or on a CPU only Reshapes to shapes that no runtime can
// foresee.
Streamed streamed_weights(const Graph& graph, const RuntimeModel& runtime);
void leave_out_streamed(Timeline::Weights& weights, const Streamed& streamed, const RuntimeModel& runtime);

}  // namespace onnxfit
