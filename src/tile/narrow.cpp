#include "tile/narrow.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "tile/trace.h"
#include "tile/unrolled.h"

namespace onnxfit {
namespace {

// Each trace stores what blocked the one before.
constexpr int kMaxTraces = 8;
// The slice of a named value moves up through those that have this share of its bytes.
constexpr int64_t kShareOfNamed = 64;

struct Narrowing {
  const Node* reader;
  Selection selection;
  Pass pass;
};

double share_of(const Selection& selection, const Value& value, const Domain& domain) {
  return static_cast<double>(domain.ranges().upper(selection.length)) /
         static_cast<double>(std::max<int64_t>(domain.ranges().upper(value.shape()[selection.axis]), 1));
}

// The selection of the smallest share of its axis, if that is at most half.
std::optional<Selection> narrowest(const Node& node, const Value& value, Domain& domain) {
  const auto selections = operator_of(node).selections;
  if (selections == nullptr || !shapes_known(node) || node.inputs[0] != &value) return std::nullopt;
  std::optional<Selection> best;
  double best_share = 0.5;
  for (Selection& selection : selections(node, domain)) {
    const double share = share_of(selection, value, domain);
    if (share > best_share || !domain.assume_at_most(1, selection.length)) continue;
    best_share = share;
    best = std::move(selection);
  }
  return best;
}

// The nodes of the pass whose results are needed whole in any case, by a node outside it.
std::vector<int> computed_anyway(const Pass& pass, const Survey& survey) {
  std::unordered_set<const Node*> inside;
  for (const Step& step : pass.steps) inside.insert(&survey.node(step.position));
  std::vector<int> positions;
  for (const Step& step : pass.steps) {
    const Value* result = survey.node(step.position).output();
    const auto is_inside = [&](const Node* reader) { return inside.contains(reader); };
    if (step.role == Step::Role::kInner &&
        (survey.uses().is_output(result) || !std::ranges::all_of(survey.uses().of(result), is_inside)))
      positions.push_back(step.position);
  }
  return positions;
}

// One for each reader of the value, or none. It pays only if together they read no more than all of it.
std::vector<Narrowing> narrowings_of(Survey& survey, const Plan& plan, const Value& value) {
  std::vector<Narrowing> all;
  double total = 0;
  for (const Node* reader : survey.uses().of(&value)) {
    std::optional<Selection> selection = narrowest(*reader, value, survey.domain());
    if (!selection) return {};
    total += share_of(*selection, value, survey.domain());
    if (total > 1 + 1e-9) return {};
    std::optional<Pass> pass = trace_axis(survey, plan, value, selection->axis);
    if (!pass) return {};
    all.push_back({reader, std::move(*selection), std::move(*pass)});
  }
  return all;
}

bool narrow(const Context& context, Graph& graph, const std::function<bool(const Value&)>& is_wanted) {
  Domain& domain = context.domain;
  Survey survey(graph, domain);
  Plan plan{std::vector(graph.nodes.size(), Storage::kWhole)};
  std::unordered_map<const Node*, Narrowing> narrowings;
  for (const Node* node : graph.nodes) {
    const Value* value = node->output();
    // What replaces a node is narrowed in the next round.
    if (value == nullptr || !context.is_large(*value) || narrowings.contains(node)) continue;
    plan.storage[survey.position(node)] = Storage::kRecomputed;
    if (survey.uses().is_output(value) || !is_wanted(*value)) continue;
    for (Narrowing& one : narrowings_of(survey, plan, *value)) {
      const Shape part =
          Cut::along(*value, one.selection.axis).tile_shape(value->shape(), one.selection.length);
      const bool admitted =
          context.journal.admit({.kind = "selection",
                                 .description = "computed only the part that is read",
                                 .tensor = value->name,
                                 .elements_before = elements_of(value->fact, over_profile(domain)),
                                 .elements_after = elements_of(part, over_profile(domain)),
                                 .results = {one.reader->output()->name}});
      if (admitted) narrowings.emplace(one.reader, std::move(one));
    }
  }
  if (narrowings.empty()) return false;

  Emitted nothing;
  replace_nodes(context.model, domain, graph, [&](const Node& node, Builder& build) {
    const auto found = narrowings.find(&node);
    if (found == narrowings.end()) return Values();
    const Selection& selection = found->second.selection;
    Value* part = emit_range({found->second.pass, build.original(), plan, nothing}, build,
                             {selection.start, selection.length});
    return Values{selection.finish(build, part)};
  });
  remove_unused(graph);
  survey.quantized_groups().restore(context.model, domain, graph);
  return true;
}

}  // namespace

// A node that normalises along the axis needs all of it, so the pass starts after that node.
std::optional<Pass> trace_axis(Survey& survey, Plan plan, const Value& value, int axis) {
  const int position = survey.position(&value);
  const std::vector<Transfer>& transfers = survey.transfers(position, 0, Cut::along(value, axis));
  if (transfers.empty() || transfers.back().factor.kind != Factor::Kind::kMap) return std::nullopt;
  const std::vector<Sink> sinks = {{position, &transfers.back(), Step::Role::kStitch}};
  for (int attempt = 0; attempt < kMaxTraces; ++attempt) {
    std::optional<Traced> traced = Tracer(survey, plan, false).trace(sinks);
    if (!traced) break;
    std::vector<int> stored = traced->normalizers;
    for (const Obstacle& obstacle : traced->obstacles) stored.push_back(survey.position(obstacle.value));
    for (const Step& step : traced->pass.steps) {
      if (step.transfer->factor.carries) stored.push_back(step.position);
    }
    std::ranges::copy(computed_anyway(traced->pass, survey), std::back_inserter(stored));
    if (stored.empty()) return std::move(traced->pass);
    for (const int one : stored) plan.storage[one] = Storage::kWhole;
  }
  return std::nullopt;
}

bool narrow_to_selections(const Context& context, Graph& graph) {
  return narrow(context, graph, context.is_large);
}

void narrow_named(const Context& context, const std::vector<std::string>& names) {
  Graph& graph = context.model.graph();
  const auto bytes = [&](const Value& value) { return bytes_of(value.fact, over_profile(context.domain)); };
  for (const std::string& name : names) {
    const auto is_named = [&](const Value& value) { return value.name == name; };
    const auto found = std::ranges::find_if(graph.nodes, [&](const Node* node) {
      return node->output() != nullptr && is_named(*node->output());
    });
    if (found == graph.nodes.end()) continue;
    const int64_t least = bytes(*(*found)->output()) / kShareOfNamed;
    Context wider = context;
    wider.is_large = [&](const Value& value) {
      return bytes(value) != kUnbounded && (bytes(value) >= least || context.is_large(value));
    };
    narrow(wider, graph, is_named);
  }
}

}  // namespace onnxfit
