#include "tile/emit.h"

#include "tile/rolled.h"
#include "tile/unrolled.h"

namespace onnxfit {
namespace {

void emit_pass(const Emission& emission, Builder& build) {
  const Pass& pass = emission.pass;
  const Gathered gathered = pass.is_loop ? emit_rolled(emission, build) : emit_unrolled(emission, build);
  for (const auto& [part, slabs] : gathered.stitched) {
    Value* value = pass.parts[part].value;
    if (emission.plan.slabs.contains(value)) {
      emission.emitted.slabs[value] = slabs;
    } else {
      build.define(value, slabs.front());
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

}  // namespace

void emit_plan(Model& model, Graph& graph, Survey& survey, const Plan& plan, const Progress& progress) {
  std::vector<std::vector<const Pass*>> passes(graph.nodes.size());
  std::vector<bool> is_replaced(graph.nodes.size());
  for (const Pass& pass : plan.passes) {
    passes[pass.position].push_back(&pass);
    for (const Step& step : pass.steps) is_replaced[step.position] = true;
  }

  Builder build(model, survey.domain(), graph);
  build.orders_by_data = plan.orders_by_data;
  Emitted emitted;
  for (size_t position = 0; position < passes.size(); ++position) {
    for (const Pass* pass : passes[position]) {
      progress("emitting tiles", static_cast<int64_t>(position), std::ssize(passes));
      emit_pass({*pass, build.original(), plan, emitted}, build);
    }
    if (!is_replaced[position] && plan.storage[position] != Storage::kVirtual)
      build.keep(build.original()[position]);
  }
  survey.quantized_groups().restore(model, survey.domain(), graph);
}

}  // namespace onnxfit
