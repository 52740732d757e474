// ONNX's version converter, with the cases mended in which it would change a model's results.
#pragma once

#include <onnx/onnx_pb.h>

namespace onnxfit {

// Throws a std::runtime_error if an operator has no later form.
void upgrade(onnx::ModelProto& model, int from_opset, int to_opset);

}  // namespace onnxfit
