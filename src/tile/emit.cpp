#include "tile/emit.h"

#include <algorithm>
#include <set>

#include "tile/rolled.h"
#include "tile/unrolled.h"

namespace onnxfit {
namespace {

RewriteRecord describe(const RegionPlan& region, Survey& survey, const Plan& plan, double graph_seconds) {
  RewriteRecord record{.kind = "tiles",
                       .extra_work = std::max(region.seconds - region.seconds_before, 0.0) / graph_seconds};
  const Part* largest = &region.passes.front().parts.front();
  std::set<int> nodes;
  bool has_margins = false;
  bool has_statistics = false;
  bool has_slabs = false;
  for (const Pass& pass : region.passes) {
    record.tiles = std::max(record.tiles, pass.tiles);
    record.elements_after = std::max(record.elements_after, whole_number(pass.largest_tile));
    for (const Value* weight : pass.own_weights)
      record.loop_weight_bytes += whole_number(survey.size(weight).bytes);
    has_margins = has_margins || pass.lead > 0;
    for (const Part& part : pass.parts) {
      if (survey.size(part.value).elements > survey.size(largest->value).elements) largest = &part;
      has_slabs = has_slabs || plan.slabs.contains(part.value);
    }
    for (const Step& step : pass.steps) {
      const Node& node = survey.node(step.position);
      nodes.insert(step.position);
      has_statistics = has_statistics || step.role == Step::Role::kStatistics;
      if (step.transfer->factor.kind != Factor::Kind::kMap && !operator_of(node).fold.exact)
        record.numerics = Numerics::kReassociated;
      if (step.role == Step::Role::kInner || step.role == Step::Role::kStatistics) continue;
      for (const Value* output : node.outputs) {
        if (output != nullptr && !plan.slabs.contains(output)) record.results.push_back(output->name);
      }
    }
  }
  record.tensor = largest->value->name;
  record.elements_before = whole_number(survey.size(largest->value).elements);
  record.description = fmt::format(
      "cut {} nodes along {}", nodes.size(),
      largest->cut.extent.constant() ? fmt::format("axis {}", largest->cut.axis) : largest->cut.extent.str());
  if (region.passes.size() > 1) record.description += fmt::format(" in {} passes", region.passes.size());
  if (has_margins) record.description += ", with margins";
  if (has_statistics) record.description += ", with statistics of the whole";
  if (has_slabs) record.description += ", keeping values in slabs";
  if (std::ranges::any_of(region.passes, &Pass::is_loop)) record.description += ", using Loop";
  return record;
}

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
    const Values results = operator_of(node).fold.finish(node, build, state);
    if (step->role == Step::Role::kFold) {
      build.define(node.outputs, results);
    } else {
      emission.emitted.statistics[step->position] = results;
    }
  }
}

}  // namespace

std::vector<RewriteRecord> emit_plan(Model& model, Graph& graph, Survey& survey, const Plan& plan,
                                     const Progress& progress) {
  const double graph_seconds = survey.total_seconds();
  std::vector<RewriteRecord> records;
  std::vector<std::vector<const Pass*>> passes(graph.nodes.size());
  std::vector<bool> is_replaced(graph.nodes.size());
  for (const RegionPlan& region : plan.regions) {
    records.push_back(describe(region, survey, plan, graph_seconds));
    for (const Pass& pass : region.passes) {
      passes[pass.position].push_back(&pass);
      for (const Step& step : pass.steps) is_replaced[step.position] = true;
    }
  }

  Builder build(model, survey.domain(), graph);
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
  return records;
}

}  // namespace onnxfit
