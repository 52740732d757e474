// The two passes that cut a model into tiles.
#pragma once

#include "driver/compilation.h"

namespace onnxfit {

// Without a budget, no time is spent to get below this many bytes.
inline constexpr double kHarmlessBytes = 1 << 30;

// Sets the compilation's planner.
void plan_tiles(Compilation& compilation);

// Emits the fastest route that keeps the compilation's goal. Tiles that it left too large are planned and cut
// again, for the same goal.
void emit_tiles(Compilation& compilation);

}  // namespace onnxfit
