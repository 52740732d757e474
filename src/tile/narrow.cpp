#include "tile/narrow.h"

#include <algorithm>

#include "tile/pass_emitter.h"
#include "tile/trace.h"

namespace onnxfit {
namespace {

// Each trace stores what blocked the one before.
constexpr int kMaxTraces = 8;

struct Narrowing {
  Selection selection;
  Pass pass;
};

// The selection of the smallest share of its axis, if that is at most half.
std::optional<Selection> narrowest(const Node& node, Domain& domain) {
  const auto selections = operator_of(node).selections;
  if (selections == nullptr || !shapes_known(node)) return std::nullopt;
  std::optional<Selection> best;
  double best_share = 0.5;
  for (Selection& selection : selections(node, domain)) {
    const Expr size = node.inputs[0]->shape()[selection.axis];
    const double share = static_cast<double>(domain.ranges().upper(selection.length)) /
                         static_cast<double>(std::max<int64_t>(domain.ranges().upper(size), 1));
    if (share > best_share || !domain.assume_at_most(1, selection.length)) continue;
    best_share = share;
    best = std::move(selection);
  }
  return best;
}

// A node that normalises along the axis needs all of it, so the pass starts after that node.
std::optional<Pass> trace_axis(Survey& survey, Plan plan, const Value& value, int axis) {
  const int position = survey.position(&value);
  const std::vector<Transfer>& transfers = survey.transfers(position, 0, Cut::along(value, axis));
  if (transfers.empty() || transfers.back().factor.kind != Factor::Kind::kMap) return std::nullopt;
  const std::vector<Sink> sinks = {{position, &transfers.back(), Step::Role::kStitch}};
  for (int attempt = 0; attempt < kMaxTraces; ++attempt) {
    std::optional<Traced> traced = Tracer(survey, plan, false).trace(sinks);
    if (!traced) break;
    if (traced->obstacles.empty() && traced->normalizers.empty()) return std::move(traced->pass);
    for (const Obstacle& obstacle : traced->obstacles)
      plan.storage[survey.position(obstacle.value)] = Storage::kWhole;
    for (const int normalizer : traced->normalizers) plan.storage[normalizer] = Storage::kWhole;
  }
  return std::nullopt;
}

}  // namespace

std::vector<RewriteRecord> narrow_to_selections(Model& model, Domain& domain, Graph& graph,
                                                const std::function<bool(const Value&)>& is_large) {
  Survey survey(graph, domain);
  Plan plan{std::vector(graph.nodes.size(), Storage::kWhole)};
  std::unordered_map<const Node*, Narrowing> narrowings;
  std::vector<RewriteRecord> records;
  for (const Node* node : graph.nodes) {
    if (node->output() != nullptr && is_large(*node->output()))
      plan.storage[survey.position(node)] = Storage::kVirtual;
    const Value* value = node->input(0);
    // With other readers the value is computed anyway.
    if (value == nullptr || survey.position(value) < 0 || survey.uses().only(value) == nullptr ||
        value != value->producer->output() || !is_large(*value)) {
      continue;
    }
    std::optional<Selection> selection = narrowest(*node, domain);
    std::optional<Pass> pass = selection ? trace_axis(survey, plan, *value, selection->axis) : std::nullopt;
    if (!selection || !pass) continue;
    records.push_back({.kind = "selection",
                       .description = "computed only the part that is read",
                       .tensor = value->name,
                       .elements_before = elements_of(value->fact, over_profile(domain)),
                       .elements_after = elements_of(
                           Cut::along(*value, selection->axis).tile_shape(value->shape(), selection->length),
                           over_profile(domain)),
                       .results = {node->output()->name}});
    narrowings.emplace(node, Narrowing{std::move(*selection), std::move(*pass)});
  }
  if (records.empty()) return records;

  Builder build(model, domain, graph);
  Emitted nothing;
  for (Node* node : build.original()) {
    const auto found = narrowings.find(node);
    if (found == narrowings.end()) {
      build.keep(node);
      continue;
    }
    const auto& [selection, pass] = found->second;
    build.set_prefix(node->output()->name);
    Value* part = PassEmitter(pass, build.original(), plan, build, nothing)
                      .emit_range(selection.start, selection.length);
    build.define(node->output(), selection.finish(build, part));
  }
  remove_unused(graph);
  return records;
}

}  // namespace onnxfit
