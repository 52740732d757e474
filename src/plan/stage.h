// A way to get from one place of a graph to a later one. All that is alive at either is stored, so what a
// stage takes depends on no other.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "plan/sizing.h"
#include "plan/sweeps.h"

namespace onnxfit {

// A bound on the bytes that are alive, without weights and inputs.
struct Goal {
  double bytes = INFINITY;
  bool may_cut_again = false;
  bool is_frugal = false;  // see Rung
  bool operator==(const Goal&) const = default;
};

struct Stage {
  struct Sweep {
    Pass pass;
    double base_bytes;  // alive before it
    std::vector<Rung> rungs;

    // Null if no rung keeps the goal.
    const Rung* fastest(const Goal& goal) const;
  };
  // What it takes with its fastest rungs.
  struct Cost {
    double seconds = 0;
    double bytes = 0;
    int64_t nodes = 0;
    int64_t tiles = 0, loops = 0;
    bool is_cut_again = false;

    Cost then(const Cost& next) const {
      return {seconds + next.seconds, std::max(bytes, next.bytes), nodes + next.nodes,
              tiles + next.tiles,     loops + next.loops,          is_cut_again || next.is_cut_again};
    }
  };

  int begin, end;
  std::vector<Storage> storage;  // from `begin`
  std::vector<Sweep> sweeps;
  Cost fixed;  // of the nodes that run whole, and of joining results
  double uncut_seconds = 0;

  std::optional<Cost> cost(const Goal& goal) const;
  double least_bytes(bool may_cut_again) const;
};

// `scratch` equals the ledger's `stored()`, before and after.
std::optional<Stage> build_stage(const Attempt& attempt, Ledger& ledger, Plan& scratch);

}  // namespace onnxfit
