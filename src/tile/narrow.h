// Moves a slice of a large value up to the nodes that compute it, so that only what is read is computed.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/context.h"
#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// The pass that computes a range of one axis of the value from as far back as the plan's recomputed nodes
// reach.
std::optional<Pass> trace_axis(Survey& survey, Plan plan, const Value& value, int axis);

// Narrows each such value along one axis. Returns whether there was any.
bool narrow_to_selections(const Context& context, Graph& graph);

// Narrows the main graph's values of these names, whatever their size.
void narrow_named(const Context& context, const std::vector<std::string>& names);

}  // namespace onnxfit
