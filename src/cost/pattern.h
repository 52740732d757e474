// ONNX Runtime's memory pattern: from a graph's second run on, its planned buffers lie in one block.
#pragma once

#include <span>

#include "cost/timeline.h"

namespace onnxfit {

struct Event {
  size_t buffer;
  bool takes;  // else it is freed
};

// Of the buffers from `first` on that are not empty, in order.
std::vector<Event> events_of(std::span<const Buffer> buffers, size_t first = 0);

int64_t pattern_bytes(std::span<const Buffer> buffers, std::span<const Event> events);

}  // namespace onnxfit
