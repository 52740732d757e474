// A matrix product with its bias and activation, by cuBLASLt.
#pragma once

#include "program/call.h"

namespace onnxfit::kernels::cuda {

inline constexpr int64_t kProductScratchBytes = 4 << 20;

// Throws if cuBLASLt is absent.
void prepare_products();
void multiply(const Call& call, bool allow_tf32, void* scratch, void* stream);

}  // namespace onnxfit::kernels::cuda
