// Chooses the passes of a plan that become Loops.
#pragma once

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// A Loop saves nodes. But it holds its results twice while it stacks them, and may need copies of weights.
// So a pass becomes one where the saving is large and the plan has the room. Returns whether any did.
bool choose_loops(const Model& model, Plan& plan, Survey& survey, const TileGoals& goals);

}  // namespace onnxfit
