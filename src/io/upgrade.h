// Moves a model to a later opset, in place and with the same results.
//
// ONNX's own converter is not used: it gives constants the wrong type, leaves changed defaults, renames
// values and stops at operators that only ONNX Runtime knows.
#pragma once

#include <onnx/onnx_pb.h>

namespace onnxfit {

// The model's names must be unique and its constants initializers, as they are once it has been read and
// encoded. Throws a std::runtime_error that names the node if an operator has no later form.
//
// Above opset 11 an upgrade is a wish: a model that ONNX Runtime could no longer run stays as it is.
void upgrade(onnx::ModelProto& model, int from_opset, int to_opset);

}  // namespace onnxfit
