#include "driver/draft.h"

#include <algorithm>

#include "analysis/check.h"
#include "analysis/inference.h"
#include "driver/inspect.h"
#include "driver/passes.h"
#include "io/limits.h"
#include "io/read.h"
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
    check_structure(compilation.model.graph());
    if (debugging.check_facts) check_facts(compilation.model, compilation.domain, compilation.settings.profile);
  } catch (const InternalError& error) {
    throw InternalError("in the pass '{}', {}", pass.name, error.what());
  }
}

}  // namespace

RuntimeUse use_as_written(const Model& model, const Target& target, const Domain& domain) {
  const RuntimeUse use = runtime_use(model.graph(), target, domain);
  const auto is_large = [](const Value* weight) {
    return weight->initializer && weight->initializer->bytes && weight->initializer->bytes->size() >= kMinWeightBytes;
  };
  const auto has_large = [&](const Graph* graph) { return std::ranges::any_of(graph->initializers, is_large); };
  if (std::ranges::any_of(all_graphs(model.graph()), has_large)) return use;
  return {use.with_weights_inside, use.with_weights_inside};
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
  const Goal& last = compilation_.goal;
  if (is_finished_ && last.bytes == goal.bytes && last.may_cut_again == goal.may_cut_again) return compilation_;
  restored().goal = goal;
  is_finished_ = true;
  for (const CompilerPass& pass : finishing_passes()) run(pass, compilation_, is_watched_);
  return compilation_;
}

std::optional<Price> Draft::price(const Goal& goal, int64_t most_bytes) {
  Compilation& compilation = finish(goal);
  const Limits& limits = compilation.settings.limits;
  // The facts that emission gave are quick to add up, but only what a reader of the file can infer counts.
  const RuntimeUse hoped =
      limits.has_budget() ? runtime_use(compilation.model.graph(), limits.target, compilation.domain) : RuntimeUse();
  if (hoped.with_external_data > most_bytes) return std::nullopt;
  Model written = upgraded(compilation.model, compilation.model.opset());
  const Domain domain = infer(written, compilation.settings.profile);
  if (!keeps_element_limits(written, domain, limits) ||
      (has_unknown_sizes(written, domain) && !has_unknown_sizes(compilation.model, compilation.domain)))
    return std::nullopt;
  const RuntimeUse use = limits.has_budget() ? use_as_written(written, limits.target, domain) : RuntimeUse();
  return Price{{std::max(use.with_weights_inside, hoped.with_external_data),
                std::max(use.with_external_data, hoped.with_external_data)},
               compilation.emitted.seconds};
}

}  // namespace onnxfit
