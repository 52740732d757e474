// A second model that can be edited apart from the first.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// It shares the weights' bytes, and has the same names and facts.
Model copy_of(const Model& model);
// The same with another main graph, which is made of the model's nodes and values.
Model copy_of(const Model& model, const Graph& part);

// A graph of another model, in which values that already have `twins` are those. It adds the others there.
using Twins = std::unordered_map<const Value*, Value*>;
Graph* copy_into(Model& model, const Graph& graph, Twins& twins);

}  // namespace onnxfit
