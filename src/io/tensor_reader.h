// Turns each of the ways in which ONNX stores a tensor into one: a range of raw bytes.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "ir/tensor.h"

namespace onnxfit {

// The whole file that an external tensor's `location` names.
using LocateData = std::function<std::shared_ptr<const Bytes>(const std::string& location)>;

// Both empty the message. `name` is for errors.
Tensor read_tensor(onnx::TensorProto& proto, const std::string& name, const LocateData& locate);
Tensor read_tensor(onnx::SparseTensorProto& proto, const std::string& name, const LocateData& locate);

}  // namespace onnxfit
