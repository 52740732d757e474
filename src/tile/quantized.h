// Runtimes run DequantizeLinear, an operator and QuantizeLinear as one integer kernel, which rounds in its
// own way. So each tile of that operator must stand in such a group too.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

class QuantizedGroups {
 public:
  QuantizedGroups(const Graph& graph, const Uses& uses);

  // Whether tiles along this factor of the node can each be a group like the whole.
  bool allows(const Node& node, const Factor& factor) const;

  // Rounds again wherever slices and joins have come between an operator and its quantisations. That changes
  // no integer. `graph` is the one that was surveyed, after emission.
  void restore(Model& model, Domain& domain, Graph& graph) const;

 private:
  struct Group {
    const Node* node;
    std::vector<const Node*> before;  // for each operand, its DequantizeLinear or null
    const Node* clamp;                // may be null
    const Node* after;
  };

  std::unordered_map<const Value*, Group> groups_;  // by the operator's result
};

// ONNX Runtime carries a quantisation through the slices, reshapes and transposes beside it, and in some
// places then fails to load what it made. This writes out the same pairs, so that it adds none.
void round_beside_moves(Model& model, Domain& domain);

}  // namespace onnxfit
