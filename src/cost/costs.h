// What one node or value takes in a runtime.
#pragma once

#include <unordered_set>
#include <vector>

#include "analysis/sizes.h"
#include "ops/operator.h"
#include "target/target.h"

namespace onnxfit {

// No machine has this much, and thousands of them still add up within 64 bits.
inline constexpr int64_t kMostCountedBytes = int64_t{1} << 50;

// Those of the operator's workspaces that the target's runtime does take.
std::vector<Workspace> workspaces_in(const Target& target, const Node& node);
bool holds_scores(const Target& target, const Node& node);

// A workspace to which a limit applies: scores keep both, and all others the one on bytes.
struct LimitedWorkspace : Workspace {
  int64_t limit;  // on its elements
  std::string name(const Node& node) const;
};
std::vector<LimitedWorkspace> limited_workspaces(const Limits& limits, const Node& node);

// The costs within one graph. What has no known size takes nothing.
class Costs {
 public:
  Costs(const Graph& graph, const Target& target);

  // Whether the value lives only inside a kernel that the runtime makes of several nodes.
  bool is_fused(const Value* value) const { return scores_.contains(value) || elements_.contains(value); }
  bool is_fused_score(const Value* value) const { return scores_.contains(value); }
  // Whether the runtime copies the node's filters, if they are constants of its own graph.
  bool repacks(const Node& node) const { return repacked_.contains(&node); }
  // Whether the node's result is its first operand's memory.
  bool is_view(const Node& node) const;
  // As the runtime holds it.
  int64_t bytes(const Value* value, const Measure& measure) const;
  int64_t bytes(const Fact& fact, const Measure& measure) const;
  // With the copies in which it changes the type of operands and results.
  std::vector<Workspace> workspaces(const Node& node) const;
  // Without the time that any node takes.
  double seconds(const Node& node, const Measure& measure, Domain& domain) const;

  double seconds_to_move(double bytes) const {
    return bytes / static_cast<double>(runtime_.bytes_per_second);
  }
  double seconds_per_node() const { return 1 / static_cast<double>(runtime_.nodes_per_second); }

 private:
  bool is_widened(const Value* value) const;

  const Target& target_;
  const RuntimeModel& runtime_;
  std::unordered_set<const Value*> ends_;  // the graph's inputs and outputs
  std::unordered_set<const Value*> scores_, elements_, read_as_they_are_;
  std::unordered_set<const Node*> repacked_;
};

}  // namespace onnxfit
