// Turns a route into tiles, and says what that did.
#pragma once

#include "plan/planner.h"
#include "rewrite/journal.h"

namespace onnxfit {

// Each stage is one rewrite. The route's planners are out of date afterwards.
void emit_route(Model& model, const Route& route, double model_seconds, Journal& journal,
                const Progress& progress);

}  // namespace onnxfit
