#include "plan/route.h"

#include <algorithm>
#include <set>

#include "tile/emit.h"

namespace onnxfit {
namespace {

RewriteRecord describe(std::span<const Pass> passes, Ledger& ledger, const Plan& plan) {
  RewriteRecord record{.kind = "tiles"};
  const Part* largest = &passes.front().parts.front();
  std::set<int> nodes;
  bool has_halo = false;
  bool has_statistics = false;
  bool has_shards = false;
  for (const Pass& pass : passes) {
    record.tiles = std::max(record.tiles, pass.tiles);
    for (const Value* weight : pass.own_weights)
      record.loop_weight_bytes += whole_number(ledger.size(weight).bytes);
    has_halo = has_halo || pass.lead > 0;
    for (const Part& part : pass.parts) {
      if (ledger.size(part.value).elements > ledger.size(largest->value).elements) largest = &part;
      has_shards = has_shards || plan.shards.contains(part.value);
    }
    for (const Step& step : pass.steps) {
      const Node& node = ledger.survey().node(step.position);
      nodes.insert(step.position);
      has_statistics = has_statistics || step.role == Step::Role::kStatistics;
      if (step.transfer->factor.kind != Factor::Kind::kMap && !operator_of(node).fold.exact)
        record.numerics = Numerics::kReassociated;
      if (step.role == Step::Role::kInner || step.role == Step::Role::kStatistics) continue;
      for (const Value* output : node.outputs) {
        if (output != nullptr && !plan.shards.contains(output) && !ledger.rules().twins.contains(&node))
          record.results.push_back(output->name);
      }
    }
  }
  record.tensor = largest->value->name;
  record.elements_before = whole_number(ledger.size(largest->value).elements);
  record.description = fmt::format(
      "cut {} node{} along {}", nodes.size(), nodes.size() == 1 ? "" : "s",
      largest->cut.extent.constant() ? fmt::format("axis {}", largest->cut.axis) : largest->cut.extent.str());
  if (passes.size() > 1) record.description += fmt::format(" in {} passes", passes.size());
  if (has_halo) record.description += ", with a halo";
  if (has_statistics) record.description += ", with statistics of the whole";
  if (has_shards) record.description += ", keeping values in shards";
  if (std::ranges::any_of(passes, &Pass::is_loop)) record.description += ", using Loop";
  return record;
}

// The shards of the values that the stage stores.
void add_shards(const Stage& stage, Ledger& ledger, Plan& plan) {
  for (int position = stage.begin; position < stage.end; ++position) {
    plan.storage[position] = stage.storage[position - stage.begin];
    for (const Value* value : ledger.survey().node(position).outputs) {
      const auto shards = ledger.stored().shards.find(value);
      if (plan.storage[position] == Storage::kShards && shards != ledger.stored().shards.end())
        plan.shards.insert(*shards);
    }
  }
}

Plan plan_of(std::span<const Stage* const> stages, const Route::Leg& leg, double model_seconds,
             std::vector<RewriteRecord>& records) {
  Ledger& ledger = leg.planner->ledger();
  Plan plan{std::vector(ledger.count(), Storage::kWhole)};
  const Target& target = ledger.rules().limits.target;
  plan.orders_by_data = target.runtime.orders_by_data;
  plan.sizes_on_host = std::ranges::count(target.device_gaps.absent, "Size") > 0;
  for (const Stage* stage : stages) {
    add_shards(*stage, ledger, plan);
    double largest_tile = 0;
    for (const Stage::Sweep& sweep : stage->sweeps) {
      const Rung& rung = *sweep.fastest(leg.goal);
      plan.passes.push_back(with_rung(sweep.pass, rung, leg.goal.is_frugal, ledger, plan));
      largest_tile = std::max(largest_tile, rung.largest_tile);
    }
    RewriteRecord& record =
        records.emplace_back(describe(std::span(plan.passes).last(stage->sweeps.size()), ledger, plan));
    record.elements_after = std::min(whole_number(largest_tile), record.elements_before);
    record.extra_work =
        std::max(stage->cost(leg.goal).value().seconds - stage->uncut_seconds, 0.0) / model_seconds;
  }
  return plan;
}

}  // namespace

void emit_route(Model& model, const Route& route, double model_seconds, Journal& journal,
                const Progress& progress) {
  for (const Route::Leg& leg : route.legs) {
    // A run that is stopped early must not leave shards to nodes that run whole.
    auto stages = std::span(leg.stages).first(std::min<size_t>(leg.stages.size(), journal.remaining()));
    while (!stages.empty() && leg.planner->ledger().has_shards(stages.back()->end))
      stages = stages.first(stages.size() - 1);
    if (stages.empty()) continue;
    std::vector<RewriteRecord> records;
    const Plan plan = plan_of(stages, leg, model_seconds, records);
    for (RewriteRecord& record : records) journal.admit(std::move(record));
    emit_plan(model, leg.planner->graph(), leg.planner->ledger().survey(), plan, progress);
  }
  remove_unused(model.graph());
}

}  // namespace onnxfit
