// The order of the passes.
#pragma once

#include <stdexcept>
#include <vector>

#include "ir/graph.h"
#include "profile/profile.h"
#include "rewrite/record.h"
#include "support/progress.h"
#include "target/target.h"

namespace onnxfit {

// No plan keeps the limits. The message names the tensor, what blocks each cut and a limit that would work.
class DoesNotFit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct FitSettings {
  Profile profile;
  Limits limits;
  bool kernels = false;     // may call onnxfit's own attention operator
  bool exact_only = false;  // allows only rewrites with the same arithmetic
  // If set, runs first, with fresh facts.
  std::function<std::vector<RewriteRecord>(Model&)> lower_precision;
  Progress progress = ignore_progress;
};

// Rewrites the model in place; one that needs no change is left alone, and no record is returned.
// A tensor that keeps its name keeps its meaning. Throws DoesNotFit, and then leaves the model unusable.
// The caller still has to write the model, read it back and inspect it.
std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings);

}  // namespace onnxfit
