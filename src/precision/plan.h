// Decides which nodes compute in 16 bits.
#pragma once

#include <set>
#include <unordered_set>

#include "precision/options.h"
#include "raise/spellings.h"

namespace onnxfit {

struct PrecisionPlan {
  bool narrows(const Node& node, size_t input) const;

  std::unordered_set<const Node*> narrow;
  std::set<std::pair<const Node*, size_t>> wide_operands;  // that narrow nodes still read in float32
  int64_t float_nodes = 0;                                 // those with a float32 result
};

// Throws InputError if a name in the options matches nothing.
PrecisionPlan plan_precision(const Model& model, Domain& domain, const Spellings& spellings,
                             const PrecisionOptions& options);

}  // namespace onnxfit
