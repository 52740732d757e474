#include "driver/compilation.h"

#include "analysis/inference.h"
#include "analysis/memory.h"
#include "driver/inspect.h"
#include "driver/rounds.h"
#include "rewrite/guard.h"

namespace onnxfit {
namespace {

// A tensor that takes this share of the budget is worth a rewrite.
constexpr int64_t kLargeShare = 8;
// Copies of inputs may take this share of what was alive at once, and of the budget.
constexpr int64_t kCopiesShare = 8;
// For the sizes and constants of the guard.
constexpr int64_t kGuardBytes = 1024;

}  // namespace

Compilation::Compilation(Model& model, const FitSettings& settings)
    : model(model),
      settings(settings),
      domain(infer(model, settings.profile)),
      journal(settings.debugging.stop_after),
      fits(onnxfit::keeps_limits(model, domain, settings.limits)) {
  pin_declared_values(model, domain);
  int64_t bytes = memory_use(model.graph(), over_profile(domain)).peak_live_bytes;
  if (settings.limits.memory) bytes = std::min(bytes, live_budget(model, settings.limits));
  namesakes = find_namesakes(model.graph(), domain, bytes / kCopiesShare);
}

Context Compilation::context() {
  return {model, domain, journal, [this, budget = live_budget(model, settings.limits)](const Value& value) {
            return !fits && is_large(value, domain, settings.limits, budget, kLargeShare);
          }};
}

std::vector<Graph*> Compilation::graphs() { return reachable_graphs(model.graph()); }

void Compilation::infer_again() {
  Domain next = infer(model, settings.profile);
  next.inherit(domain);
  domain = std::move(next);
  pin_declared_values(model, domain);
}

Limits Compilation::limits_before_guard() const {
  Limits limits = settings.limits;
  if (limits.memory) *limits.memory -= kGuardBytes + namesakes.bytes;
  return limits;
}

bool Compilation::keeps_limits() { return onnxfit::keeps_limits(model, domain, limits_before_guard()); }

}  // namespace onnxfit
