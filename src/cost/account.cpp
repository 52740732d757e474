#include "cost/account.h"

#include <algorithm>

#include "cost/replay.h"

namespace onnxfit {
namespace {

int64_t sum(std::initializer_list<int64_t> sizes) {
  int64_t total = 0;
  for (const int64_t size : sizes) total = saturating_add(total, size);
  return total;
}

int64_t peak_of(const std::vector<int64_t>& live) { return live.empty() ? 0 : std::ranges::max(live); }

}  // namespace

MemoryUse memory_use(const Graph& graph, const Measure& measure) {
  const Timeline timeline = timeline_of(graph, Target(), measure);
  const std::vector<int64_t> live = live_bytes(timeline);
  MemoryUse use{.weight_bytes = timeline.weights.stored, .peak_live_bytes = peak_of(live)};
  size_t begin = std::ranges::count(timeline.buffers, Buffer::Kind::kInput, &Buffer::kind);
  for (const auto [node, end] : timeline.steps) {
    int64_t bytes = end > 0 ? live[end - 1] : 0;
    for (; begin < end; ++begin) bytes = std::max(bytes, live[begin]);
    use.steps.push_back({node, bytes});
  }
  if (use.steps.empty()) return use;
  use.peak_step = std::ranges::max_element(use.steps, {}, &MemoryUse::Step::live_bytes) - use.steps.begin();

  const size_t peak = std::ranges::max_element(live) - live.begin();
  std::vector<Buffer> alive;
  std::unordered_set<const Value*> seen;
  for (size_t i = 0; i <= peak && i < live.size(); ++i) {
    const Buffer& buffer = timeline.buffers[i];
    if (buffer.freed > peak && buffer.value != nullptr && seen.insert(buffer.value).second) alive.push_back(buffer);
  }
  std::ranges::stable_sort(alive, std::greater(), &Buffer::bytes);
  for (const Buffer& buffer : alive) use.alive_at_peak.push_back(buffer.value);
  return use;
}

RuntimeUse runtime_use(const Graph& graph, const Target& target, const Measure& measure, bool sees_smaller_shapes) {
  const RuntimeModel& runtime = target.runtime;
  const Timeline timeline = timeline_of(graph, target, measure);
  const int64_t buffers = runtime.arena == RuntimeModel::Arena::kNone
                              ? peak_of(live_bytes(timeline))
                              : replay_in_arena(timeline, runtime, sees_smaller_shapes);
  int64_t ends = 0;
  for (const Buffer& buffer : timeline.buffers) {
    if (buffer.kind == Buffer::Kind::kInput || buffer.kind == Buffer::Kind::kOutput) ends = sum({ends, buffer.bytes});
  }
  const int64_t margin = saturating_mul(std::max<int64_t>(buffers - ends, 0) / 100, runtime.margin_percent);
  const int64_t fixed = sum({runtime.base_bytes, saturating_mul(timeline.nodes, runtime.node_bytes)});
  const Timeline::Weights& weights = timeline.weights;
  const int64_t running = sum({fixed, weights.held, buffers, margin});
  if (!runtime.repacks_weights) return {running, running};

  // While it loads, it holds a weight beside its packed copy, and all filters beside theirs.
  const int64_t loading = sum({fixed, std::max(weights.held, sum({weights.stored, weights.folded})), weights.filters,
                               weights.largest});
  // Weights inside the file pass through the heap, which keeps much of what they took.
  const int64_t left_over =
      sum({std::min(weights.stored, sum({weights.largest, weights.largest, weights.stored / 4})), weights.filters});
  const int64_t apart = std::max(running, loading);
  return {sum({apart, left_over}), apart};
}

bool has_many_shapes(const Domain& domain) {
  const auto varies = [&](Expr symbol) { return domain.at_min()(symbol) < domain.at_max()(symbol); };
  return std::ranges::any_of(domain.input_symbols(), varies);
}

RuntimeUse runtime_use(const Graph& graph, const Target& target, const Domain& domain) {
  return runtime_use(graph, target, over_profile(domain), has_many_shapes(domain));
}

}  // namespace onnxfit
