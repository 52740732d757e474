// Chooses a plan for the whole model, and its stages, so that each keeps the budget.
#pragma once

#include "driver/fit.h"

namespace onnxfit {

struct Division {
  std::vector<Model> stages;  // each is to be written with its weights in a data file
  std::vector<RewriteRecord> rewrites;
  std::optional<int64_t> memory;  // the budget, also if the least was asked for
};

// The settings' budget is that of each stage. Without `devices` there are as few as are worth their time.
// Throws DoesNotFit.
Division divide(const Model& model, const FitSettings& settings, std::optional<int64_t> devices);

}  // namespace onnxfit
