// Rewrites a graph according to its plan.
#pragma once

#include <vector>

#include "rewrite/record.h"
#include "support/progress.h"
#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// Runtimes take minutes to load more.
inline constexpr int64_t kMaxTiledNodes = 200'000;
int64_t tiled_nodes(const Plan& plan);

// The survey is out of date afterwards.
std::vector<RewriteRecord> emit_plan(Model& model, Graph& graph, Survey& survey, const Plan& plan,
                                     const Progress& progress);

}  // namespace onnxfit
