// What the allocators of a browser's runtimes come to over many runs.
#pragma once

#include "cost/timeline.h"

namespace onnxfit {

// Both count the inputs, and not the weights.
int64_t heap_bytes(const Timeline& timeline);
// This one also counts what rounding up adds to the weights.
int64_t pool_bytes(const Timeline& timeline, const RuntimeModel& runtime, bool sees_smaller_shapes);

}  // namespace onnxfit
