// The size of a sequence that a Loop fills.
#pragma once

#include "ops/domain.h"

namespace onnxfit {

// Gives facts to each sequence that starts empty, and that the body only hands on or adds one tensor to.
// The body's other facts must be set. The Loop makes exactly `count` trips, and `trip` counts them from 0.
void follow_sequences(const Node& loop, const Graph& body, Expr trip, Expr count, Domain& domain);

}  // namespace onnxfit
