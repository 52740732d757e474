#include "tile/emit.h"

#include <algorithm>

#include "tile/rolled.h"
#include "tile/trace.h"
#include "tile/unrolled.h"

namespace onnxfit {
namespace {

void emit_pass(const Emission& emission, Builder& build) {
  const Pass& pass = emission.pass;
  const Gathered gathered = pass.is_loop ? emit_rolled(emission, build) : emit_unrolled(emission, build);
  for (const auto& [part, shards] : gathered.stitched) {
    Value* value = pass.parts[part].value;
    if (emission.plan.shards.contains(value)) {
      emission.emitted.shards[value] = shards;
    } else {
      build.define(value, shards.front());
    }
  }
  for (const auto& [step, state] : gathered.states) {
    const Node& node = *emission.nodes[step->position];
    build.set_prefix(node.output()->name);
    if (step->transfer->factor.carries) {
      if (step->role == Step::Role::kStitch)
        build.define({node.outputs.begin() + 1, node.outputs.end()}, state);
      continue;
    }
    const Values results = operator_of(node).fold.finish(node, build, state);
    if (step->role == Step::Role::kFold) {
      build.define(node.outputs, results);
    } else {
      emission.emitted.statistics[step->position] = results;
    }
  }
}

// Whether a Loop cannot start before the one before it has ended, for the values that it reads.
bool waits_anyway(const Pass& pass, const Pass& before, const Survey& survey) {
  if (!pass.is_loop || !before.is_loop) return false;
  std::unordered_set<const Value*> later;
  const auto note = [&](const Node& node) { later.insert(node.outputs.begin(), node.outputs.end()); };
  const auto is_later = [&](const Value* value) { return value != nullptr && later.contains(value); };
  for (const Step& step : before.steps) {
    if (step.role == Step::Role::kStitch || step.role == Step::Role::kFold) note(survey.node(step.position));
  }
  for (int position = before.position; position < pass.position; ++position) {
    const Node& node = survey.node(position);
    if (!has_trait(&node, Operator::kMeasures) && std::ranges::any_of(node.inputs, is_later)) note(node);
  }
  bool waits = false;
  for_each_read(pass, survey, [&](const Value* value) { waits = waits || is_later(value); });
  return waits;
}

// A Loop's token outlives the pieces among which it was made, and may divide the space that they leave in an
// arena. So it makes none that is not needed.
std::unordered_set<const Pass*> passes_with_token(const Plan& plan, const Survey& survey) {
  std::unordered_set<const Pass*> passes;
  for (size_t i = 1; i < plan.passes.size(); ++i) {
    if (!waits_anyway(plan.passes[i], plan.passes[i - 1], survey)) passes.insert(&plan.passes[i - 1]);
  }
  return passes;
}

}  // namespace

void emit_plan(Model& model, Graph& graph, Survey& survey, const Plan& plan, const Progress& progress) {
  std::vector<std::vector<const Pass*>> passes(graph.nodes.size());
  std::vector<bool> is_replaced(graph.nodes.size());
  for (const Pass& pass : plan.passes) {
    passes[pass.position].push_back(&pass);
    for (const Step& step : pass.steps) is_replaced[step.position] = true;
  }

  const std::unordered_set<const Pass*> with_token = passes_with_token(plan, survey);
  Builder build(model, survey.domain(), graph);
  build.orders_by_data = plan.orders_by_data;
  Emitted emitted;
  for (size_t position = 0; position < passes.size(); ++position) {
    for (const Pass* pass : passes[position]) {
      progress("emitting tiles", static_cast<int64_t>(position), std::ssize(passes));
      emit_pass({*pass, build.original(), plan, emitted, with_token.contains(pass)}, build);
    }
    if (!is_replaced[position] && plan.storage[position] != Storage::kRecomputed)
      build.keep(build.original()[position]);
  }
  survey.quantized_groups().restore(model, survey.domain(), graph);
}

}  // namespace onnxfit
