// Exporters write an assignment to a slice, such as y[..., ::2] = x, as a scatter between two transposes.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// Turns the scatters that are `wanted`, and whose indices count in equal steps, into slices and joins.
void join_regular_scatters(const Context& context, Graph& graph, const std::function<bool(const Value&)>& is_wanted);

}  // namespace onnxfit
