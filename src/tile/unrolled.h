// Emits the tiles of a pass one after another, in standard operators without control flow.
#pragma once

#include "tile/tile_emitter.h"

namespace onnxfit {

Gathered emit_unrolled(const Emission& emission, Builder& build);

// Emits a pass whose one sink is stitched, for these positions of its first result alone.
Value* emit_range(const Emission& emission, Builder& build, Span range, Value* token = nullptr);

}  // namespace onnxfit
