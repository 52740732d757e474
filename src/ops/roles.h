// The few standard operators that a runtime's kernels or optimiser treat by name.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// Each is false for null, and for a node that is opaque or lacks a shape.
bool is_matrix_product(const Node* node);
bool is_row_lookup(const Node* node);  // in a matrix
bool is_constant_pad(const Node* node);
bool is_concat(const Node* node);
bool is_relu(const Node* node);
bool is_tanh_gelu(const Node* node);  // without a bias

// Whether only ONNX Runtime has it at this opset. In a local function, it crashes that runtime.
bool is_ahead_of_standard(const Node& node);

// The first operand that has the type for which a runtime picks the node's kernel.
size_t typed_operand(const Node& node);

}  // namespace onnxfit
