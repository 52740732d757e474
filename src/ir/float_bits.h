// Floating numbers as the bits that a tensor stores.
#pragma once

#include "ir/data_type.h"

namespace onnxfit {

// Rounds as ONNX Runtime's Cast does: to nearest, and to 16 bits by way of float32.
uint64_t to_bits(DataType type, double value);
double from_bits(DataType type, uint64_t bits);

}  // namespace onnxfit
