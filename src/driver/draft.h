// One variant of a model, compiled as far as its plan. Any of its routes can then be finished and priced.
#pragma once

#include "driver/compilation.h"

namespace onnxfit {

struct Price {
  int64_t bytes = 0;  // the least that the runtime takes, of all ways to write the model
  double seconds = 0;
};

// Up to the next of a series of steps. The estimate cannot tell finer differences, so size decides those.
double rounded_seconds(double seconds);

class Draft {
 public:
  // Only a draft that `is_watched` is dumped, and stopped early.
  Draft(const Model& original, const FitSettings& settings, const Variant& variant, bool is_watched);

  // As it was after the plan.
  Compilation& restored();
  Compilation& finish(const Goal& goal);
  // Nothing if it would break the element limit, or plainly cost more than `most_bytes`.
  std::optional<Price> price(const Goal& goal, int64_t most_bytes);

 private:
  Compilation compilation_;
  bool is_watched_;
  bool is_finished_ = false;
  Model::Snapshot model_;
  Domain domain_;
  Journal journal_;
  std::vector<std::pair<Goal, int64_t>> too_dear_;  // and what each was found to cost at least
};

}  // namespace onnxfit
