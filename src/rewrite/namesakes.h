// Inputs whose dimensions share a name are taken to agree there. Where the graph would also broadcast a 1
// against the others, the rewritten model expands that input first.
#pragma once

#include "ops/builder.h"

namespace onnxfit {

struct Namesakes {
  struct Member {
    size_t input;
    int axis;
    bool expands;  // else the guard checks that it has the common size
  };
  std::vector<std::vector<Member>> groups;
  int64_t bytes = 0;  // of the expanded copies
};

// Needs the facts of the model as it was read. The copies take at most `most_bytes`.
Namesakes find_namesakes(const Graph& graph, Domain& domain, int64_t most_bytes);
void expand_namesakes(Model& model, Domain& domain, const Namesakes& namesakes);

// Gives a new name to an input's dimension if the profile sets it apart from an earlier one of its name. ONNX
// Runtime goes by the names when it reuses a buffer, and tiles give it many occasions.
void rename_false_namesakes(Graph& graph, const Domain& domain);

}  // namespace onnxfit
