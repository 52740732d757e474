// Emits the tiles of a pass as the trips of one Loop.
//
// A runtime prepares each node once, and smaller inputs take fewer trips. Folds are carried values. Stitched
// results are stacked, with the last piece padded, and then put in order: any tool can follow that. Or they
// are collected in sequences, which takes a copy less and allows pieces of any length. ONNX Runtime also
// makes no memory pattern for a body that takes a sequence, so its tiles need their memory only once.
#pragma once

#include "tile/survey.h"
#include "tile/tile_emitter.h"

namespace onnxfit {

// The first in which a Loop carries sequences, and a Reshape can state any size.
inline constexpr int kOpsetOfSequences = 14;

bool can_roll(const Pass& pass, bool uses_sequences, Survey& survey, int max_rank);

// Whether, with sequences, the last trip can take just what is left. Otherwise its tile is as long as the
// others, and slides inward: halos need that, and so do operators whose attributes hold a size.
bool can_be_ragged(const Pass& pass);

Gathered emit_rolled(const Emission& emission, Builder& build);

}  // namespace onnxfit
