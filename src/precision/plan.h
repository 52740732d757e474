// Decides which nodes compute in 16 bits.
#pragma once

#include <set>
#include <unordered_set>
#include <utility>

#include "precision/precision.h"

namespace onnxfit {

struct PrecisionPlan {
  std::unordered_set<const Node*> narrow;
  // The inputs of narrow nodes that mask a softmax with numbers too large for the type.
  std::set<std::pair<const Node*, size_t>> masks;
  int64_t float_nodes = 0;  // those with a float32 result
};

// Throws InputError if a name in the options matches nothing.
PrecisionPlan plan_precision(const Model& model, const PrecisionOptions& options);

// Whether a narrow node reads this input in 16 bits. Some, such as Resize's scales, are always float32.
bool narrows_input(const Node& node, size_t input);

}  // namespace onnxfit
