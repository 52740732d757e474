// The rules that every graph keeps between passes.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// Each value is defined once, knows its producer, and is read only after that and within its scope.
// Throws InternalError.
void check_structure(const Graph& graph);

}  // namespace onnxfit
