#pragma once

#include <cstdint>
#include <functional>

#include "attention/problem.h"

namespace onnxfit::kernels::cpu {

// Calls task(0) to task(count - 1), in any order and on any threads, and returns when all are done.
using ParallelFor = std::function<void(int64_t count, const std::function<void(int64_t)>& task)>;

// Computes in fp32, with the best instruction set of this processor. Scratch memory is under 2 MiB a thread,
// whatever the lengths.
void attend(const Problem& problem, const ParallelFor& parallel_for);

}  // namespace onnxfit::kernels::cpu
