// The size of every computed tensor, and how much is alive at once.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// The size that an expression takes: its upper bound over a profile, or its value at one point.
using Measure = std::function<int64_t(Expr)>;
Measure over_profile(const Domain& domain);
Measure at_point(Point point);

// kUnbounded when the shape or a bound is unknown.
int64_t elements_of(const Fact& fact, const Measure& measure);
int64_t bytes_of(const Fact& fact, const Measure& measure);

struct MemoryUse {
  struct Step {
    const Node* node;
    int64_t live_bytes;  // while it runs, with its subgraphs; weights left out
  };
  std::vector<Step> steps;  // one for each node of the graph, in order
  int64_t weight_bytes = 0;
  int64_t peak_live_bytes = 0;  // inputs and outputs included; tensors of unknown size left out
  size_t peak_step = 0;
  std::vector<const Value*> alive_at_peak;  // largest first

  int64_t peak_bytes() const { return saturating_add(weight_bytes, peak_live_bytes); }
};

// Nodes run in the graph's order, and a tensor is freed after its last reader.
MemoryUse memory_use(const Graph& graph, const Measure& measure);

}  // namespace onnxfit
