// What the planner needs to know of one graph, each thing worked out once.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "analysis/memory.h"
#include "tile/cut.h"
#include "tile/quantized.h"

namespace onnxfit {

// Costs are seconds on a notional accelerator. Only their ratios matter.
inline constexpr double kSecondsPerByte = 1 / 2e12;
inline constexpr double kSecondsPerMultiplyAdd = 1 / 1e14;
inline constexpr double kSecondsPerLaunch = 5e-6;

class Survey {
 public:
  struct Size {
    double elements, bytes;  // upper bounds over the profile
    double usual_bytes;      // at the opt shape
  };

  Survey(const Graph& graph, Domain& domain);

  const Graph& graph() const { return graph_; }
  Domain& domain() const { return domain_; }
  const Uses& uses() const { return uses_; }
  const QuantizedGroups& quantized_groups() const { return quantized_groups_; }
  // The step of this graph that computes the value; -1 for an input, a weight or a value of an outer graph.
  int position(const Value* value) const;
  int position(const Node* node) const { return positions_.at(node); }
  const Node& node(int position) const { return *graph_.nodes[position]; }
  const std::vector<Lifetime>& lifetimes() const { return lifetimes_; }
  const Lifetime* lifetime(const Value* value) const;

  // Inputs, outputs and the values of outer graphs exist whole, whatever the plan.
  bool is_interface(const Value* value) const { return position(value) < 0 || uses_.is_output(value); }
  double interface_bytes() const { return interface_bytes_; }
  double input_bytes() const { return input_bytes_; }

  const Size& size(const Value* value);
  double usual(Expr expr) const;
  double seconds(int position);
  double total_seconds();
  // The copies that a runtime makes inside a node that runs whole.
  double scratch_bytes(int position);
  bool can_tile(int position);

  // The ways in which a node can compute tiles of one of its results.
  const std::vector<Transfer>& transfers(int position, size_t output, const Cut& cut);
  // Those that are worth trying for a node whose results are stored, or whose statistics are folded.
  const std::vector<Transfer>& modes(int position);
  // The bounds of extent - units * step.
  Interval slack(Expr extent, Expr units, int64_t step);

  // Must be called for the nodes that may be tiled, in order, before `modes`.
  void find_cuts(int position);

 private:
  struct Notes {
    std::optional<Signature> signature;
    std::optional<double> seconds;
    std::optional<std::vector<Transfer>> modes;
    std::unordered_map<size_t, std::vector<std::pair<Cut, std::vector<Transfer>>>> transfers;
  };
  const Signature& signature(int position);
  std::vector<Cut> cuts_of(const Value* value) const;
  std::vector<Cut> result_cuts(int position);

  const Graph& graph_;
  Domain& domain_;
  Uses uses_;
  QuantizedGroups quantized_groups_;
  std::vector<Lifetime> lifetimes_;
  double interface_bytes_ = 0;
  double input_bytes_ = 0;
  std::unordered_map<const Value*, size_t> lifetime_index_;
  std::unordered_map<const Node*, int> positions_;
  std::vector<Notes> notes_;
  std::unordered_map<const Value*, Size> sizes_;
  // Cuts within an axis, which a Reshape further up has joined from several.
  std::unordered_map<const Value*, std::vector<Cut>> inner_cuts_;
  std::unordered_map<Expr, std::unordered_map<Expr, std::map<int64_t, Interval>>> slacks_;
};

}  // namespace onnxfit
