// From ONNX's messages to the in-memory model.
#pragma once

#include "io/tensor_reader.h"
#include "ir/graph.h"

namespace onnxfit {

// The message must have been normalised, and is used up. Throws InputError.
Model decode_model(onnx::ModelProto& proto, const LocateData& locate);

}  // namespace onnxfit
