// Rewrites a graph according to its plan.
#pragma once

#include "support/progress.h"
#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// The survey is out of date afterwards.
void emit_plan(Model& model, Graph& graph, Survey& survey, const Plan& plan, const Progress& progress);

}  // namespace onnxfit
