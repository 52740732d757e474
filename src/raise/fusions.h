// The groups of nodes that ONNX Runtime's optimiser turns into one kernel, which rounds in its own way.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

using Fusion = std::vector<const Node*>;  // the one that gives the result is first

// Whether a runtime can tell from the file that two values have one shape. Both shapes must be known.
bool look_alike(const Value& a, const Value& b);

// They may overlap. The model keeps its nodes.
std::vector<Fusion> find_fusions(Model& model, Domain& domain);

}  // namespace onnxfit
