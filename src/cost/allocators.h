// What the allocators of a browser's runtimes come to over many runs.
#pragma once

#include "cost/account.h"

namespace onnxfit {

// Both count the inputs, and not the weights.
int64_t heap_bytes(const Timeline& timeline);
// This one also counts what rounding up and copies add to the weights.
int64_t pool_bytes(const Timeline& timeline, const Target& target, const Service& service);

}  // namespace onnxfit
