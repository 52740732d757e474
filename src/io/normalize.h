// Removes the variety that nothing after reading should have to know of.
#pragma once

#include <onnx/onnx_pb.h>

namespace onnxfit {

// Inlines local functions, upgrades opsets below `least_opset`, and checks each standard operator's inputs,
// outputs and attributes against its schema. Throws InputError.
void normalize(onnx::ModelProto& model, int least_opset = 0);

}  // namespace onnxfit
