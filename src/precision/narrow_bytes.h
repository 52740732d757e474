// Float32 weights as 16-bit floats, converted with vector instructions while they are read.
#pragma once

#include <string>

#include "ir/tensor.h"

namespace onnxfit {

float largest_finite(DataType type);  // of float16 or bfloat16

// The largest magnitude among a float32 tensor's finite elements.
float largest_magnitude(const Tensor& tensor);

// Rounds to nearest, with the same bits on every processor. Finite elements are clamped to `ceiling` if that
// is given. Without it, reading an element that overflows throws an InputError that mentions `name`.
Tensor narrowed(const Tensor& tensor, DataType type, std::optional<float> ceiling, std::string name);

}  // namespace onnxfit
