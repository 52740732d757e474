// One plan for a graph: its regions, and which of their values are stored.
#pragma once

#include "support/progress.h"
#include "tile/plan.h"
#include "tile/regions.h"

namespace onnxfit {

// Starts with every candidate virtual, and stores values while that pays.
Plan search_plan(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                 const Progress& progress);

// Stores only what it must, even if tiles then stay too large.
Plan plan_storing_least(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                        const Progress& progress);

}  // namespace onnxfit
