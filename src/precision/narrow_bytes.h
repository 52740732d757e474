// Float32 weights as 16-bit floats, converted with vector instructions while they are read.
#pragma once

#include <string>

#include "ir/tensor.h"

namespace onnxfit {

// Rounds to nearest, with the same bits on every processor. Reading an element that overflows throws an
// InputError that mentions `name`.
Tensor narrowed(const Tensor& tensor, DataType type, std::string name);

}  // namespace onnxfit
