// The magnitude of a stored tensor, which is read a block at a time.
#pragma once

#include "ir/tensor.h"
#include "ops/magnitude.h"

namespace onnxfit {

// Nothing is known of a tensor that does not hold reals.
Magnitude magnitude_of(const Tensor& tensor);

}  // namespace onnxfit
