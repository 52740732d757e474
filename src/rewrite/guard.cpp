#include "rewrite/guard.h"

#include <algorithm>

#include "cost/account.h"
#include "ops/infer.h"
#include "ops/operator.h"
#include "support/error.h"

namespace onnxfit {
namespace {

// The guarded tensor is copied, so it should be a small share of the peak, and not raise it.
constexpr int64_t kShareOfPeak = 16;

// Of assumptions that differ by a constant, the strictest.
Shape essential(const std::vector<Expr>& assumptions) {
  Shape kept;
  std::unordered_map<Expr, size_t> places;
  for (const Expr assumption : assumptions) {
    if (assumption.constant()) continue;
    const Term& last = assumption.terms().back();
    const auto [place, added] =
        places.try_emplace(last.atoms.empty() ? assumption - last.coefficient : assumption, kept.size());
    if (added) kept.push_back(assumption);
    kept[place->second] = minimum(kept[place->second], assumption);
  }
  return kept;
}

// Where a value is defined. `steps` counts the nodes of its graph that have run by then.
struct Place {
  Graph* graph;
  size_t order, steps;  // outer graphs have a lower order
};

std::unordered_map<const Value*, Place> places_in(Model& model) {
  std::unordered_map<const Value*, Place> places;
  for (size_t order = 0; Graph * graph : all_graphs(model.graph())) {
    for (const Value* input : graph->inputs) places[input] = {graph, order, 0};
    for (size_t step = 0; step < graph->nodes.size(); ++step) {
      for (const Value* output : graph->nodes[step]->outputs) places[output] = {graph, order, step + 1};
    }
    ++order;
  }
  return places;
}

// The type in which every runtime multiplies this one by 1 without changing it; undefined if there is none.
DataType multiplied_as(DataType type) {
  using enum DataType;
  if (type == kFloat || type == kFloat16 || type == kDouble || type == kInt32 || type == kInt64) return type;
  if (type == kUint32 || type == kUint64) return kInt64;
  return type == kBool || type == kBfloat16 || is_integer(type) ? kFloat : kUndefined;
}

// The last tensor of data that is small, or else the smallest. It is an output, or is made after `steps`.
Value* choose_guarded(const Graph& graph, size_t steps, const Domain& domain) {
  const MemoryUse memory = memory_use(graph, over_profile(domain));
  const Uses uses(graph);
  Value* best = nullptr;
  double best_cost = INFINITY;
  for (size_t step = 0; step < memory.steps.size(); ++step) {
    const int64_t small = std::min(memory.peak_live_bytes / kShareOfPeak,
                                   (memory.peak_live_bytes - memory.steps[step].live_bytes) / 2);
    for (Value* value : graph.nodes[step]->outputs) {
      if (value == nullptr || multiplied_as(value->type()) == DataType::kUndefined) continue;
      const std::vector<Node*>& readers = uses.of(value);
      // A node between a quantisation and its operator would keep a runtime from fusing them.
      const auto is_fused = [](const Node* node) {
        return has_trait(node, Operator::kQuantizes | Operator::kClamps);
      };
      const bool is_inner = step + 1 >= steps && !readers.empty() && is_floating(value->type()) &&
                            !value->fact.contents && !has_trait(value->producer, Operator::kDequantizes) &&
                            std::ranges::none_of(readers, is_fused);
      if (!is_inner && !uses.is_output(value)) continue;
      const int64_t bytes = bytes_of(value->fact, over_profile(domain));
      // Sizes are the last resort, since a parser must be able to work them out.
      const double cost = value->fact.contents || bytes == 0 ? 0x1p63
                          : bytes <= small                   ? 0
                                                             : static_cast<double>(bytes);
      if (cost <= best_cost) std::tie(best, best_cost) = std::pair(value, cost);
    }
  }
  return best;
}

bool is_bounded_by_name(Expr slack, const Domain& domain) {
  return std::ranges::any_of(symbols_in(slack),
                             [&](Expr symbol) { return domain.guarded_sizes().contains(symbol); });
}

// A 1 that passes a Reshape to as many more elements as there are broken assumptions. No runtime can tell
// that Reshape's result in advance, so none optimises it away.
Value* checked_one(Builder& build, const Shape& slacks, DataType type) {
  build.set_prefix("onnxfit/guard");
  Value* target = build.integer(1);
  for (int first = 0; first < std::ssize(slacks); first += kMaxKnownElements) {
    const Shape some = dims_between(
        slacks, first, static_cast<int>(std::min(first + kMaxKnownElements, std::ssize(slacks))));
    Value* broken = build.cast(build.op("Less", {build.integers(some), build.integer(0)}), DataType::kInt64);
    target = build.op("Add", {target, build.reduce("ReduceSum", broken, {0}, true)});
  }
  // The name is what a runtime shows when it fails.
  const bool of_inputs =
      std::ranges::none_of(slacks, [&](Expr slack) { return is_bounded_by_name(slack, build.domain()); });
  build.set_prefix(
      of_inputs ? "onnxfit/input_shapes_are_outside_the_fitted_profile"
                : "onnxfit/input_shapes_are_outside_the_fitted_profile_or_a_size_is_outside_its_bound");
  Value* one = build.shaped("Reshape", {build.real(DataType::kFloat, 1), target}, {}, {1});
  build.set_prefix("onnxfit/guard");
  return build.cast(build.reduce("ReduceMax", one, {0}, false), type);
}

void guard_graph(Model& model, Domain& domain, const Place& ready, const Shape& slacks) {
  Graph& graph = *ready.graph;
  Value* data = choose_guarded(graph, ready.steps, domain);
  if (data == nullptr) {
    throw DoesNotFit(
        fmt::format("the rewrites hold only where {} >= 0, and the graph '{}' computes no tensor of numbers "
                    "that could carry the check; give it such an output, or fixed shapes",
                    slacks.front().str(), graph.name));
  }
  const size_t steps =
      std::max<size_t>(ready.steps, std::ranges::find(graph.nodes, data->producer) - graph.nodes.begin() + 1);
  Builder build(model, domain, graph);
  for (Node* node : std::span(build.original()).first(steps)) build.keep(node);

  const DataType type = multiplied_as(data->type());
  Value* one = checked_one(build, slacks, type);
  Value* guarded = build.cast(build.op("Mul", {build.cast(data, type), one}), data->type());
  guarded->fact.shape = data->fact.shape;
  if (std::ranges::count(graph.outputs, data) > 0) {
    std::swap(guarded->name, data->name);
    guarded->declaration = data->declaration;
    std::ranges::replace(graph.outputs, data, guarded);
  }
  for (Node* node : std::span(build.original()).subspan(steps)) {
    redirect_reads(*node, {{data, guarded}});
    build.keep(node);
  }
}

}  // namespace

void pin_declared_values(Model& model, const Domain& domain) {
  const auto places = places_in(model);
  const auto pin = [&](Expr symbol) {
    const Value* source = domain.source(symbol).value;
    if (const auto place = places.find(source); place != places.end() && source->producer != nullptr)
      place->second.graph->pinned.insert(source);
  };
  std::ranges::for_each(domain.guarded_sizes(), pin);
  for (const Expr assumption : domain.assumptions()) std::ranges::for_each(symbols_in(assumption), pin);
}

void guard_assumptions(Model& model, Domain& domain) {
  const auto places = places_in(model);
  // Each is checked in the innermost graph that has one of its sizes, once all of them are there.
  std::map<size_t, std::pair<Place, Shape>> checks;
  for (const Expr assumption : essential(domain.assumptions())) {
    Place last{&model.graph(), 0, 0};
    for (const Expr symbol : symbols_in(assumption)) {
      const auto place = places.find(domain.source(symbol).value);
      if (place == places.end())
        throw InternalError("the size {} is gone, but must be checked", symbol.str());
      if (std::tie(place->second.order, place->second.steps) > std::tie(last.order, last.steps))
        last = place->second;
    }
    auto& [ready, slacks] = checks.try_emplace(last.order, last, Shape()).first->second;
    ready.steps = std::max(ready.steps, last.steps);
    slacks.push_back(assumption);
  }
  const bool before = std::exchange(domain.may_assume, false);
  for (const auto& [order, check] : checks) guard_graph(model, domain, check.first, check.second);
  domain.may_assume = before;
}

}  // namespace onnxfit
