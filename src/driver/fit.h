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

inline constexpr std::string_view kEveryPass = "all";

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
  std::vector<std::string> sliced = {};  // the values of which the user keeps only a part
  double longest_stage = 1;              // the share of the time that one set of tiles may span
};

// One of the plans among which `fit` chose.
struct PlanPoint {
  int64_t tensor_bytes;  // with weights and inputs, by the planner's estimate
  double seconds;
};

struct Fitted {
  std::vector<RewriteRecord> rewrites;
  std::optional<int64_t> memory;     // the budget, also if the least was asked for
  bool needs_external_data = false;  // to keep it
  double seconds = 0;                // estimated at the opt shape
  std::vector<PlanPoint> plans;      // the fastest first
};

// Rewrites the model in place; one that needs no change is left alone, and no rewrite is returned.
// A tensor that keeps its name keeps its meaning. Throws DoesNotFit.
// The caller still has to write the model, read it back and inspect it.
Fitted fit_model(Model& model, const FitSettings& settings);

}  // namespace onnxfit
