// What a pass takes with each number of tiles.
#pragma once

#include <vector>

#include "plan/ledger.h"

namespace onnxfit {

// Runtimes take minutes to load more.
inline constexpr int64_t kMaxTiledNodes = 200'000;

// One number of tiles.
struct Rung {
  struct Form {
    bool is_loop;
    double seconds;
    int64_t nodes;
  };
  int64_t tiles;
  bool is_cut_again;    // its figures assume that each tile is cut along another axis too
  double bytes;         // beyond all that is alive before the pass
  double largest_tile;  // in elements
  // What a Loop holds stays for the whole session, and adds up over all of them. The frugal form spares that:
  // it reads the weights of the graph around it, or is unrolled.
  Form usual, frugal;

  const Form& form(bool is_frugal) const { return is_frugal ? frugal : usual; }
};

// Those that keep the element limit, from few tiles to many. `plan` says which values are in shards.
std::vector<Rung> rungs_of(const Pass& pass, Ledger& ledger, const Plan& plan);

// The pass as it is emitted.
Pass with_rung(Pass pass, const Rung& rung, bool is_frugal, Ledger& ledger, const Plan& plan);

}  // namespace onnxfit
