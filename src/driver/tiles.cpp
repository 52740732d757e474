#include "driver/tiles.h"

#include <cmath>

#include "cost/account.h"
#include "plan/route.h"

namespace onnxfit {
namespace {

// Each cuts the tiles of the one before along another axis.
constexpr int kMaxCuts = 3;
// Tensors below this share of the weights and inputs are not worth cutting.
constexpr double kNegligibleShare = 1.0 / 256;

double enough_bytes(Compilation& compilation) {
  const Limits& limits = compilation.settings.limits;
  if (compilation.fits) return INFINITY;
  if (!limits.has_budget())
    return limits.target.spares_memory ? kHarmlessBytes + compilation.planner->ledger().width(0) : INFINITY;
  Graph& graph = compilation.model.graph();
  const auto bytes = [&](const Values& values) {
    double total = 0;
    for (const Value* value : values) total += compilation.planner->ledger().size(value).bytes;
    return total;
  };
  return bytes(graph.outputs) + kNegligibleShare * (static_cast<double>(weight_bytes(graph)) +
                                                    bytes(graph.inputs) + bytes(graph.outputs));
}

// The estimate that led here may have been too hopeful. Then the nearest route is still worth its price.
std::optional<Route> route_near(Planner& planner, double bytes, bool may_cut_again) {
  if (std::optional<Route> route = planner.fastest({bytes, false})) return route;
  const double least = planner.least_bytes(false);
  const bool cuts_again = std::isinf(least) && may_cut_again;
  return planner.fastest({std::max(bytes, cuts_again ? planner.least_bytes(true) : least), cuts_again});
}

}  // namespace

void plan_tiles(Compilation& compilation) {
  remove_unused(compilation.model.graph());
  compilation.planner =
      std::make_unique<Planner>(compilation.model.graph(), compilation.domain, compilation.rules);
  compilation.planner->explore(enough_bytes(compilation), compilation.settings.progress);
}

void emit_tiles(Compilation& compilation) {
  const Progress& progress = compilation.settings.progress;
  const double model_seconds = compilation.planner->uncut_seconds();
  const Rules rules{compilation.model, compilation.rules.limits, compilation.rules.exact_only};
  std::unique_ptr<Planner> planner;
  std::optional<Route> route = compilation.planner->fastest(compilation.goal);
  for (int cut = 1; route; ++cut) {
    emit_route(compilation.model, *route, model_seconds, compilation.journal, progress);
    compilation.emitted = route->cost;
    if (!route->cost.is_cut_again || compilation.journal.remaining() == 0) return;
    compilation.infer_again();
    planner = std::make_unique<Planner>(compilation.model.graph(), compilation.domain, rules);
    planner->explore(compilation.goal.bytes, progress);
    route = route_near(*planner, compilation.goal.bytes, cut + 1 < kMaxCuts);
  }
}

}  // namespace onnxfit
