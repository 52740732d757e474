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
int64_t elements_of(const Shape& shape, const Measure& measure);
int64_t elements_of(const Fact& fact, const Measure& measure);
int64_t bytes_of(const Fact& fact, const Measure& measure);

// No machine has this much, and thousands of them still add up within 64 bits.
inline constexpr int64_t kMostCountedBytes = int64_t{1} << 50;

// The steps of its graph during which an input or a computed tensor is held.
struct Lifetime {
  const Value* value;
  size_t first, last;
  int64_t bytes;  // 0 when unknown
};
std::vector<Lifetime> lifetimes_of(const Graph& graph, const Measure& measure);

// What a node's subgraphs hold at their peak, beyond the node's own operands and results.
int64_t inner_bytes(const Node& node, const Measure& measure);

int64_t weight_bytes(const Graph& graph);  // with those of its subgraphs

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
