// Cuts a model into tiles in a way of the test's choosing, whether or not that saves anything.
#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"
#include "profile/profile.h"

namespace onnxfit {

struct ForcedCut {
  int mode;  // counts the ways in which the node can be cut
  int tiles;
  bool in_loops = false;
  bool in_sequences = false;  // else the Loops stack their results
};

struct CutNode {
  std::string domain, op;
  int64_t tiles;
  int factors_without_mode;  // of those that its signature offers, and that are longer than 1
};

// Cuts the last node that can be cut, with what it reads. Empty if there is none, or it has no such mode.
std::optional<CutNode> force_cut(Model& model, const Profile& profile, const ForcedCut& wanted);

}  // namespace onnxfit
