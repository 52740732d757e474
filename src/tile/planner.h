// Chooses among plans that aim at different shares of the budget, with different values virtual.
#pragma once

#include "support/progress.h"
#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// Without a budget, a tensor of this size is cut too if that costs little.
inline constexpr double kUnkindBytes = 1 << 29;

// The cheapest plan found that keeps the goals, or else the nearest. It points into the survey.
Plan plan_tiles(Survey& survey, const TileGoals& goals, const Progress& progress);

// Quicker than `plan_tiles`, which then finds one too.
bool has_plan(Survey& survey, const TileGoals& goals);

bool keeps_goals(const Plan& plan, const TileGoals& goals);

}  // namespace onnxfit
