// A large value that waits long for a reader, as a skip connection or a shared mask does, can be computed
// again for that reader: from smaller values, or from those that are alive there anyway.
#pragma once

#include <unordered_set>
#include <vector>

#include "plan/ledger.h"

namespace onnxfit {

struct Recomputation {
  const Value* value;
  int first_reader;        // it and the later ones read the new value
  std::vector<int> nodes;  // positions, in order
};

// For values that are over the element limit, or have at least this many bytes. In the order of their
// readers.
std::vector<Recomputation> find_recomputations(Ledger& ledger, double least_bytes);

// Returns the new nodes.
std::unordered_set<const Node*> add_twins(Model& model, Graph& graph, const std::vector<Recomputation>& all);

}  // namespace onnxfit
