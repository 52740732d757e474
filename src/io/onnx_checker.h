// ONNX's own checker, with its strict inference of types and shapes.
#pragma once

#include <optional>
#include <string>

#include "ir/tensor.h"

namespace onnxfit {

// What it finds wrong with a serialised model, if anything. No weight is read.
std::optional<std::string> onnx_checker_fault(const Bytes& file);

}  // namespace onnxfit
