// Finds the passes that compute a run of nodes, with its large values only as tiles.
#pragma once

#include <optional>
#include <vector>

#include "plan/ledger.h"

namespace onnxfit {

// The nodes between two places, and the bytes that their tiles and stored values should stay within.
struct Attempt {
  int begin, end;
  double allowance;
};

// In order. Sets the storage of these nodes in `plan`. Nothing if they cannot keep the element limit.
std::optional<std::vector<Pass>> find_passes(const Attempt& attempt, Ledger& ledger, Plan& plan);

}  // namespace onnxfit
