// Emits the tiles of a pass as the trips of one Loop.
//
// A trip takes tiles of one size, so a runtime prepares each node once. Folds are carried values. Stitched
// results are stacked, with the last piece padded, and then put in order. Smaller inputs take fewer trips.
#pragma once

#include "tile/survey.h"
#include "tile/tile_emitter.h"

namespace onnxfit {

bool can_roll(const Pass& pass, Survey& survey, int max_rank);

// How much larger than a stitched result its stack can be.
double stack_ratio(const Pass& pass, const Part& part, const Domain& domain);

Gathered emit_rolled(const Emission& emission, Builder& build);

}  // namespace onnxfit
