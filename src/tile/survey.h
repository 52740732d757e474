// The ways in which the nodes of one graph can be cut, each worked out once.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tile/cut.h"
#include "tile/quantized.h"

namespace onnxfit {

class Survey {
 public:
  Survey(const Graph& graph, Domain& domain);

  const Graph& graph() const { return graph_; }
  Domain& domain() const { return domain_; }
  const Uses& uses() const { return uses_; }
  const QuantizedGroups& quantized_groups() const { return quantized_groups_; }
  // The step of this graph that computes the value; -1 for an input, a weight or a value of an outer graph.
  int position(const Value* value) const;
  int position(const Node* node) const { return positions_.at(node); }
  const Node& node(int position) const { return *graph_.nodes[position]; }

  // Inputs, outputs and the values of outer graphs exist whole, whatever the plan.
  bool is_interface(const Value* value) const { return position(value) < 0 || uses_.is_output(value); }

  bool can_tile(int position);
  const Signature& signature(int position);

  // The ways in which a node can compute tiles of one of its results.
  const std::vector<Transfer>& transfers(int position, size_t output, const Cut& cut);
  // Those that are worth trying for a node whose results are stored, or whose statistics are folded.
  const std::vector<Transfer>& modes(int position);
  // The bounds of extent - units * step.
  Interval slack(Expr extent, Expr units, int64_t step);

 private:
  struct Notes {
    std::optional<Signature> signature;
    std::optional<bool> can_tile;
    std::optional<std::vector<Transfer>> modes;
    std::unordered_map<size_t, std::vector<std::pair<Cut, std::vector<Transfer>>>> transfers;
  };
  std::vector<Cut> cuts_of(const Value* value) const;
  std::vector<Cut> result_cuts(int position);

  const Graph& graph_;
  Domain& domain_;
  Uses uses_;
  QuantizedGroups quantized_groups_;
  std::unordered_map<const Node*, int> positions_;
  std::vector<Notes> notes_;
  int with_inner_cuts_ = 0;  // nodes
  // Cuts within an axis, which a Reshape further up has joined from several.
  std::unordered_map<const Value*, std::vector<Cut>> inner_cuts_;
  std::unordered_map<Expr, std::unordered_map<Expr, std::map<int64_t, Interval>>> slacks_;
};

}  // namespace onnxfit
