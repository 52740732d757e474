// A matrix that depends only on the distance from its row to its column, as a relative bias does, is computed
// once for each distance and looked up.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

void tabulate_diagonals(const Context& context, Graph& graph, const std::function<bool(const Value&)>& is_wanted);

}  // namespace onnxfit
