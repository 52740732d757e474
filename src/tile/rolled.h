// Emits the tiles of a pass as the trips of one Loop.
//
// A runtime prepares each node once, and smaller inputs take fewer trips. Folds are carried values. Stitched
// results are collected in sequences. A body that takes a sequence gets no memory pattern in ONNX Runtime, so
// its tiles need their memory only once.
#pragma once

#include "tile/survey.h"
#include "tile/tile_emitter.h"

namespace onnxfit {

// The first in which a Loop carries sequences, and a Reshape can state any size.
inline constexpr int kOpsetOfLoops = 14;

bool can_roll(const Pass& pass, Survey& survey);

// Whether the last trip takes just what is left. Otherwise its tile is as long as the others, and slides inward:
// margins need that, and so do operators whose attributes hold a size.
bool is_ragged(const Pass& pass);

Gathered emit_rolled(const Emission& emission, Builder& build);

}  // namespace onnxfit
