#include "rewrite/guard.h"

#include <algorithm>

#include "analysis/memory.h"
#include "ops/builder.h"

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

// The last tensor of data that is small, or else the smallest. Runtimes know less of the shapes after it.
Value* choose_guarded(const Graph& graph, size_t first_step, const Domain& domain) {
  const MemoryUse memory = memory_use(graph, over_profile(domain));
  const Uses uses(graph);
  Value* best = nullptr;
  int64_t best_bytes = kUnbounded;
  for (const MemoryUse::Step& step : std::span(memory.steps).subspan(first_step)) {
    const int64_t small =
        std::min(memory.peak_live_bytes / kShareOfPeak, (memory.peak_live_bytes - step.live_bytes) / 2);
    for (Value* value : step.node->outputs) {
      const bool is_needed = value != nullptr && (uses.is_output(value) || !uses.of(value).empty());
      const bool is_data =
          is_needed && value->fact.shape && !value->fact.contents &&
          (is_floating(value->type()) || (uses.is_output(value) && bit_width(value->type()) >= 8));
      const int64_t bytes = is_data ? bytes_of(value->fact, over_profile(domain)) : kUnbounded;
      if (!is_data || bytes == 0 || bytes > std::max(small, best_bytes)) continue;
      best = value;
      best_bytes = bytes <= small ? 0 : bytes;
    }
  }
  return best;
}

// A Reshape whose target grows by the number of broken assumptions.
Value* checked(Builder& build, Value* data, const Shape& margins) {
  const bool is_scalar = data->rank() == 0;
  if (is_scalar) data = build.unsqueeze(data, {0});
  Value* target = build.op("Shape", {data});
  for (int first = 0; first < std::ssize(margins); first += kMaxKnownElements) {
    const Shape some = dims_between(
        margins, first, static_cast<int>(std::min(first + kMaxKnownElements, std::ssize(margins))));
    Value* broken = build.cast(build.op("Less", {build.integers(some), build.integer(0)}), DataType::kInt64);
    target = build.op("Add", {target, build.reduce("ReduceSum", broken, {0}, true)});
  }
  // The name is what a runtime shows when it fails.
  build.set_prefix("onnxfit/input_shapes_are_outside_the_fitted_profile");
  Value* result = build.shaped("Reshape", {data, target}, {}, data->shape());
  return is_scalar ? build.squeeze(result, {0}) : result;
}

}  // namespace

void guard_assumptions(Model& model, Domain& domain) {
  Graph& graph = model.graph();
  std::unordered_map<const Value*, size_t> steps;
  for (const Value* input : graph.inputs) steps[input] = 0;
  for (size_t step = 0; step < graph.nodes.size(); ++step) {
    for (const Value* output : graph.nodes[step]->outputs) steps[output] = step;
  }
  Shape margins;
  size_t first_step = 0;
  std::unordered_map<const Node*, std::vector<Expr>> read_after;
  for (const Expr assumption : essential(domain.assumptions())) {
    const std::vector<Expr> symbols = symbols_in(assumption);
    if (!std::ranges::all_of(symbols,
                             [&](Expr symbol) { return steps.contains(domain.source(symbol).value); }))
      continue;
    margins.push_back(assumption);
    for (const Expr symbol : symbols) {
      const Value* source = domain.source(symbol).value;
      read_after[source->producer].push_back(symbol);
      if (source->producer != nullptr) first_step = std::max(first_step, steps[source] + 1);
    }
  }
  Value* guarded = margins.empty() ? nullptr : choose_guarded(graph, first_step, domain);
  if (guarded == nullptr) return;

  const bool before = std::exchange(domain.may_assume, false);
  Builder build(model, domain, graph);
  for (Node* node : build.original()) {
    build.keep(node);
    for (const Expr symbol : read_after[node]) build.integer(symbol);
    if (node != guarded->producer) continue;
    Value* unchecked = model.new_value(guarded->name + "/unchecked");
    unchecked->fact = guarded->fact;
    unchecked->producer = node;
    if (guarded->declaration)
      unchecked->declaration = {guarded->declaration->type, guarded->declaration->dims};
    std::ranges::replace(node->outputs, guarded, unchecked);
    build.define(guarded, checked(build, unchecked, margins));
  }
  domain.may_assume = before;
}

}  // namespace onnxfit
