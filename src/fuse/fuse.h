// Replaces groups of nodes by fused nodes, whose programs the kernel library turns into kernels.
#pragma once

#include "fuse/masks.h"
#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

struct Fusing {
  const Target& target;
  const Recipes& recipes;
  int64_t max_scores;  // in one tile of a fallback
};

// No KernelAttention is left afterwards.
void fuse_for_kernels(const Context& context, const Fusing& fusing);

}  // namespace onnxfit
