// Programs on the host. Attention is meant to be fast. Regions and products are there so that a model for
// CUDA can be checked without a card.
#pragma once

#include "program/call.h"

namespace onnxfit::kernels::cpu {

void run(const Call& call, const ParallelFor& parallel_for);

}  // namespace onnxfit::kernels::cpu
