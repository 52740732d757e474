// What ONNX's schemas say of an operator's types.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// Whether the operator takes, or gives, `type` at that position. False if the operator is unknown.
bool takes_type(const Node& node, size_t input, DataType type);
bool gives_type(const Node& node, size_t output, DataType type);

}  // namespace onnxfit
