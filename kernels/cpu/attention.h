#pragma once

#include "cpu/computed_mask.h"

namespace onnxfit::kernels::cpu {

// Computes in fp32, with the best instruction set of this processor. Scratch memory is under 2 MiB a thread,
// whatever the lengths.
void attend(const Problem& problem, const ParallelFor& parallel_for, const ComputedMask* mask = nullptr);

}  // namespace onnxfit::kernels::cpu
