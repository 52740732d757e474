// Chooses how many tiles a pass has, and estimates what it then takes.
#pragma once

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// More would make graphs that runtimes take minutes to load.
inline constexpr int64_t kMaxTiles = 4096;

struct Sizing {
  double working_bytes = 0;  // beyond the pass's sources and results
  double excess = 0;  // how many halvings its tiles still are over their limits; another cut must follow
};

// Of one slab of a stored value, or else of the whole.
double bytes_of_piece(const Value* value, Survey& survey, const Plan& plan);

// An estimate, with the slices and the arithmetic that places them.
int64_t nodes_per_tile(const Pass& pass);

// Sets the pass's tiles, seconds and largest tile. `allowance` bounds its working bytes. `piece_bytes` is the
// size that a tile should keep where that costs little.
Sizing size_pass(Pass& pass, Survey& survey, const Plan& plan, const TileGoals& goals, double allowance,
                 double piece_bytes);

}  // namespace onnxfit
