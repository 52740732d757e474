// What the account leaves out of the weights under --stream-weights.
#pragma once

#include "cost/timeline.h"

namespace onnxfit {

// Smaller weights are not worth it.
inline constexpr int64_t kLeastStreamedBytes = 64 << 10;

// TensorRT streams any model's weights. On a host, the model must keep the runtime from copying them.
bool streams_by_itself(const RuntimeModel& runtime);
bool maps_weights(const RuntimeModel& runtime);

// Those that stay mapped from their file, since only Reshapes read them, to shapes that no runtime can
// foresee.
std::unordered_set<const Value*> mapped_weights(const Graph& graph, const RuntimeModel& runtime);
void leave_out_streamed(Timeline::Weights& weights, const std::unordered_set<const Value*>& mapped,
                        const RuntimeModel& runtime);

}  // namespace onnxfit
