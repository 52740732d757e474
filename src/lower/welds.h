// A runtime fuses a norm, a gate or a scaled product only if it finds all of its nodes together, and
// the fused kernel rounds in its own way. A quantisation turns such a last bit into a whole step. So before
// one, these nodes are planned and cut as one.
#pragma once

#include <unordered_set>
#include <vector>

#include "rewrite/context.h"

namespace onnxfit {

// The nodes, in any graph, from whose results something is quantised.
std::unordered_set<const Node*> nodes_before_quantization(const Graph& main);

class Welds {
 public:
  void make(Model& model, Domain& domain);
  // Gives each weld, and each tile of one, its nodes again.
  void open(Model& model, Domain& domain) const;

 private:
  struct Group {
    std::vector<Node*> nodes;  // in order
    Values operands;
  };

  std::vector<Group> groups_;
};

}  // namespace onnxfit
