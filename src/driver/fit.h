// Runs the passes over a model.
#pragma once

#include <string>

#include "precision/options.h"
#include "profile/profile.h"
#include "rewrite/record.h"
#include "support/error.h"
#include "support/progress.h"
#include "target/target.h"

namespace onnxfit {

// For finding the pass or the rewrite that is at fault.
struct Debugging {
  std::vector<std::string> dump_after;  // names of passes, or "all"
  std::function<void(const std::string&)> dump;
  std::optional<int64_t> stop_after;  // rewrites
  bool check_facts = false;           // infers the graph anew after each pass, and compares
};

struct FitSettings {
  Profile profile;
  Limits limits;
  bool kernels = false;     // may call onnxfit's own attention operator
  bool exact_only = false;  // allows only rewrites with the same arithmetic
  std::optional<PrecisionOptions> precision;
  Debugging debugging;
  Progress progress = ignore_progress;
};

// Rewrites the model in place; one that needs no change is left alone, and no record is returned.
// A tensor that keeps its name keeps its meaning. Throws DoesNotFit, and then leaves the model unusable.
// The caller still has to write the model, read it back and inspect it.
std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings);

}  // namespace onnxfit
