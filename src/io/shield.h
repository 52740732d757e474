// Keeps ONNX Runtime from making a memory pattern for a graph.
//
// From its second run at a shape, a session takes one more block for all tensors of a graph, beside the
// memory that the first run used. It makes none for a subgraph that reads a sequence. So the file holds the
// graph as the branch of an If that is always taken. In memory the graph is as ever, and the model has a
// flag.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// The inputs and outputs must be tensors of declared types, and the opset at least 13.
bool can_shield(const Model& model);
Model shielded(const Model& model);

// Does nothing to any other model.
void remove_shield(Model& model);

}  // namespace onnxfit
