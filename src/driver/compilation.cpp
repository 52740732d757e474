#include "driver/compilation.h"

#include "analysis/inference.h"
#include "cost/account.h"
#include "driver/inspect.h"
#include "io/read.h"
#include "ir/copy.h"
#include "lower/attention.h"
#include "rewrite/guard.h"
#include "tile/rolled.h"

namespace onnxfit {
namespace {

// A tensor is worth a rewrite if it takes this share of the model's peak, or without a budget this many
// bytes.
constexpr int64_t kLargeShare = 64;
constexpr int64_t kLargeBytes = 1 << 29;
// Copies of inputs may take this share of that peak.
constexpr int64_t kCopiesShare = 8;

// At an opset whose Loops carry sequences under a budget, and that can spell the kernels' fallbacks, if its
// operators have a form there.
Model working_copy(const Model& original, const FitSettings& settings, const Variant& variant) {
  Model copy = copy_of(original);
  const Target& target = settings.limits.target;
  const bool wants_sequences = variant.saves_memory && settings.limits.has_budget() &&
                               target.has_loops(kOpsetOfSequences) &&
                               (target.sequences || target.runtime.memory_pattern);
  const int opset = wants_sequences ? kOpsetOfSequences : settings.kernels ? kOpsetOfFallback : 0;
  if (copy.opset() >= opset) return copy;
  // An upgrade keeps an operator along the last axis as it is only where the file states the rank.
  for (const Graph* graph : all_graphs(copy.graph())) {
    for (const Node* node : graph->nodes) {
      Value* operand = operator_of(*node).fold.neutral != nullptr ? node->input(0) : nullptr;
      if (operand != nullptr && operand->producer != nullptr && operand->fact.shape && !operand->declaration)
        operand->declaration = {operand->type(), std::vector<Declaration::Dim>(operand->rank())};
    }
  }
  try {
    return upgraded(copy, opset);
  } catch (const std::runtime_error&) {
    return copy_of(original);
  }
}

}  // namespace

Compilation::Compilation(const Model& original, const FitSettings& settings, const Variant& variant,
                         std::optional<int64_t> stop_after)
    : model(working_copy(original, settings, variant)),
      settings(settings),
      variant(variant),
      domain(infer(model, settings.profile)),
      journal(stop_after),
      fits(is_small_enough()),
      rules{model, settings.limits, settings.exact_only, {}, variant.shards_from, settings.longest_stage} {
  pin_declared_values(model, domain);
  const int64_t bytes = memory_use(model.graph(), over_profile(domain)).peak_live_bytes;
  original_bytes = bytes;
  namesakes = find_namesakes(model.graph(), domain, bytes / kCopiesShare);
  large_bytes_ = settings.limits.has_budget() ? bytes / kLargeShare : kLargeBytes;
  rules.limits.least_memory = settings.limits.has_budget();
  rules.limits.memory.reset();
}

Context Compilation::context() {
  const auto is_oversize = [this](const Value& value) {
    const int64_t elements = elements_of(value.fact, over_profile(domain));
    return elements != kUnbounded && elements > settings.limits.element_limit(value);
  };
  const auto is_large = [=, this](const Value& value) {
    const int64_t bytes = bytes_of(value.fact, over_profile(domain));
    return !fits && bytes != kUnbounded && (is_oversize(value) || bytes >= large_bytes_);
  };
  return {model, domain, journal, is_large, [=, this](const Value& value) {
            if (!is_large(value) || is_oversize(value)) return is_large(value);
            return has_spent_time = variant.spends_time;
          }};
}

std::vector<Graph*> Compilation::graphs() { return reachable_graphs(model.graph()); }

void Compilation::infer_again() {
  Domain next = infer(model, settings.profile);
  next.inherit(domain);
  domain = std::move(next);
  pin_declared_values(model, domain);
}

bool Compilation::is_small_enough() {
  return !(variant.saves_memory && settings.limits.has_budget()) &&
         keeps_element_limits(model, domain, settings.limits);
}

}  // namespace onnxfit
