// The parts of a graph that are planned one at a time, and the places where they are narrow.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

using Region = std::vector<int>;  // positions, in order

// The values that may be virtual, besides those over the element limit.
using Candidates = std::function<bool(const Value*)>;

// Large values that one node joins, as operands or results, share a region. Under a budget, it needs a value
// that is oversize, or alive at a step whose `live` bytes are too many.
std::vector<Region> find_regions(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                                 std::span<const double> live);

// A long region has too many places for the search to try, and its margins add up, so that no one place
// helps. It is divided where the budget can hold all that crosses, beside the inputs.
std::vector<Region> shorten_regions(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                                    std::span<const double> live, std::vector<Region> regions);

// The nodes up to the `index`th whose results are read after it.
std::vector<int> crossing(const Survey& survey, const Region& region, size_t index);

// The narrowest place near a region's middle, then those of its halves, and so on while they have
// `least_length` nodes.
std::vector<size_t> halving_places(Survey& survey, const Region& region, int64_t least_length);

}  // namespace onnxfit
