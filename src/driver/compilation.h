// What the passes hand on to each other.
#pragma once

#include <memory>

#include "driver/fit.h"
#include "fuse/masks.h"
#include "lower/welds.h"
#include "plan/planner.h"
#include "raise/spellings.h"
#include "rewrite/context.h"
#include "rewrite/namesakes.h"

namespace onnxfit {

// The choices that trade time for memory, and are made before tiles are planned. None depends on a budget's
// size.
struct Variant {
  bool saves_memory = true;  // else it makes only the rewrites that the model gets whatever its size
  bool spends_time = true;   // on large values that keep the element limit too
  std::optional<double> recomputes_from = std::nullopt;  // bytes
  double shards_from = INFINITY;
  bool computes_masks = true;  // in the attention kernel, whose node then cannot be cut
};

class Compilation {
 public:
  Compilation(const Model& original, const FitSettings& settings, const Variant& variant,
              std::optional<int64_t> stop_after);
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;

  Context context();
  std::vector<Graph*> graphs();
  // After nodes have been added whose facts the builder could only give roughly. Assumptions are kept.
  void infer_again();
  // Whether the model as it stands asks for no more work on its memory.
  bool is_small_enough();

  Model model;
  const FitSettings& settings;
  Variant variant;
  Domain domain;
  Journal journal;
  Spellings spellings;
  Welds welds;
  Recipes recipes;
  Namesakes namesakes;
  std::unordered_set<const Graph*> channels_first;  // whose norms are to be cut, which needs that layout
  bool fits;                                        // so that no value is worth a rewrite for its size
  bool is_converted = false;                        // to 16 bits
  bool has_spent_time = false;                      // where the element limit did not ask for it

  int64_t original_bytes;  // alive at its peak

  Rules rules;
  std::unique_ptr<Planner> planner;
  Goal goal;            // of the route that is emitted
  Stage::Cost emitted;  // what that takes

 private:
  int64_t large_bytes_;
};

}  // namespace onnxfit
