// Puts a fused node in the place of each group, and the group's nodes in a local function: its fallback.
#pragma once

#include <map>

#include "fuse/fusible.h"
#include "fuse/group.h"

namespace onnxfit {

class Outliner {
 public:
  // No scores in a fallback have more than `max_scores` elements.
  Outliner(Fusible& fusible, int64_t max_scores) : fusible_(fusible), max_scores_(max_scores) {}

  // Gives the group its inputs and its function. Returns false if no name is left for a new one.
  bool prepare(Group& group);
  // All of them must have been prepared.
  void emit(Graph& graph, const std::vector<const Group*>& groups);

 private:
  struct Call {
    std::string function, program;
  };
  using Members = std::vector<const Node*>;

  bool is_rebuilt(const Value* value, const Group& group) const;
  Graph* body_of(const Group& group, const Members& members);

  Fusible& fusible_;
  int64_t max_scores_;
  std::unordered_map<const Group*, Call> calls_;
  std::map<std::string, std::string> functions_;  // their names, by all that decides what they compute
};

}  // namespace onnxfit
