#include "driver/draft.h"

#include <algorithm>
#include <cmath>

#include "analysis/check.h"
#include "analysis/inference.h"
#include "driver/inspect.h"
#include "driver/packing.h"
#include "driver/passes.h"
#include "driver/streaming.h"
#include "ir/check.h"
#include "ir/text.h"

namespace onnxfit {
namespace {

void run(const CompilerPass& pass, Compilation& compilation, bool is_watched) {
  const Debugging& debugging = compilation.settings.debugging;
  try {
    pass.run(compilation);
    const auto is_named = [&](const std::string& name) { return name == pass.name || name == kEveryPass; };
    if (is_watched && std::ranges::any_of(debugging.dump_after, is_named))
      debugging.dump(fmt::format("# after {}\n{}", pass.name, print(compilation.model)));
    const bool is_last = &pass == &drafting_passes().back() || &pass == &finishing_passes().back();
    if (is_last || is_watched || debugging.check_facts) check_structure(compilation.model.graph());
    if (debugging.check_facts)
      check_facts(compilation.model, compilation.domain, compilation.settings.profile);
  } catch (const InternalError& error) {
    throw InternalError("in the pass '{}', {}", pass.name, error.what());
  }
}

}  // namespace

double rounded_seconds(double seconds) {
  constexpr double kStep = 0.02;
  return seconds > 0 ? std::exp(std::ceil(std::log(seconds) / kStep) * kStep) : 0;
}

Draft::Draft(const Model& original, const FitSettings& settings, const Variant& variant, bool is_watched)
    : compilation_(original, settings, variant, is_watched ? settings.debugging.stop_after : std::nullopt),
      is_watched_(is_watched) {
  for (const CompilerPass& pass : drafting_passes()) run(pass, compilation_, is_watched);
  model_ = compilation_.model.snapshot();
  domain_ = compilation_.domain;
  journal_ = compilation_.journal;
}

Compilation& Draft::restored() {
  if (!std::exchange(is_finished_, false)) return compilation_;
  compilation_.model.restore(model_);
  compilation_.domain = domain_;
  compilation_.journal = journal_;
  return compilation_;
}

Compilation& Draft::finish(const Goal& goal) {
  if (is_finished_ && compilation_.goal == goal) return compilation_;
  restored().goal = goal;
  is_finished_ = true;
  for (const CompilerPass& pass : finishing_passes()) run(pass, compilation_, is_watched_);
  return compilation_;
}

std::optional<Price> Draft::price(const Goal& goal, int64_t most_bytes) {
  const auto rules_out = [&](const auto& known) { return known.first == goal && known.second > most_bytes; };
  if (std::ranges::any_of(too_dear_, rules_out)) return std::nullopt;
  Compilation& compilation = finish(goal);
  const Limits& limits = compilation.settings.limits;
  // The facts that emission gave are quick to add up, but only what a reader of the file can infer counts.
  const bool has_hope = limits.has_budget() && !leaves_weights_in_file(limits.target.runtime);
  const int64_t hoped = has_hope ? hoped_bytes(compilation.model, compilation.domain, limits.target) : 0;
  too_dear_.emplace_back(goal, hoped);
  if (hoped > most_bytes) return std::nullopt;
  Model written = as_written(compilation.model, compilation.settings);
  const Domain domain = infer(written, compilation.settings.profile);
  if (!keeps_element_limits(written, domain, limits) ||
      (has_unknown_sizes(written, domain) && !has_unknown_sizes(compilation.model, compilation.domain)))
    return std::nullopt;
  const int64_t bytes = limits.has_budget() ? least_bytes(written, domain, limits.target, most_bytes) : 0;
  return Price{std::max(bytes, hoped), rounded_seconds(compilation.emitted.seconds)};
}

}  // namespace onnxfit
