#include "cost/account.h"

#include <algorithm>
#include <array>

#include "cost/allocators.h"
#include "cost/families.h"
#include "cost/replay.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// The sizes of earlier requests. Rising ones are the worst: each outgrows the regions of the one before.
constexpr std::array<std::array<double, 4>, 3> kEarlierShares = {
    {{0.125, 0.25, 0.5, 0.75}, {0.2, 0.4, 0.6, 0.9}, {0.1, 0.3, 0.7, 0.8}}};

// One long run meets as many cases as several short ones.
constexpr size_t kManyBuffers = 12'000;
constexpr int kGuessesOfLongRun = 3;

// A session describes each of the kernel library's operators, on the host.
constexpr int64_t kLibraryBytes = 34 << 20;

int64_t sum(std::initializer_list<int64_t> sizes) {
  int64_t total = 0;
  for (const int64_t size : sizes) total = saturating_add(total, size);
  return total;
}

int64_t peak_of(const std::vector<int64_t>& live) { return live.empty() ? 0 : std::ranges::max(live); }

int64_t interface_bytes(const Timeline& timeline) {
  int64_t total = 0;
  for (const Buffer& buffer : timeline.buffers) {
    if (buffer.kind == Buffer::Kind::kInput || buffer.kind == Buffer::Kind::kOutput)
      total = sum({total, buffer.bytes});
  }
  return total;
}

void put_in_subgraph(Timeline& timeline) {
  ++timeline.subgraphs;
  timeline.depths += timeline.nodes;
  const Timeline::Matrices moved = std::exchange(timeline.weights.of_main_graph, {});
  Timeline::Matrices& all = timeline.weights.of_subgraphs;
  all = {sum({all.outermost, moved.outermost}), sum({all.inner, moved.inner})};
}

// Loading leaves gaps among the weights, on which no tensor can count. A packed matrix does not fit the gap
// of its first form. Weights inside the file are there in its bytes, and once parsed; a large one is copied
// on from there.
RuntimeUse with_loading_in_heap(const Timeline::Weights& weights, int64_t rest) {
  const int64_t loaded =
      sum({rest, std::max(weights.held, sum({weights.stored, weights.folded})), weights.filters});
  const int64_t packed = sum({weights.of_main_graph.outermost, weights.of_main_graph.inner,
                              weights.of_subgraphs.outermost, weights.of_subgraphs.inner});
  const int64_t parsed = sum({weights.stored, saturating_mul(weights.largest, 3)});
  return {sum({loaded, std::max(packed, parsed)}), sum({loaded, packed})};
}

RuntimeUse with_weights(const Timeline& timeline, int64_t buffers, const RuntimeModel& runtime) {
  // The replay of an arena on a device holds its margin already.
  const int64_t inner =
      runtime.arena == RuntimeModel::Arena::kReserved ? 0 : buffers - interface_bytes(timeline);
  const int64_t margin = saturating_mul(std::max<int64_t>(inner, 0) / 100, runtime.margin_percent);
  // Each graph around a node keeps a description of it.
  const int64_t fixed = runtime.fixed_bytes(timeline.nodes + timeline.depths / 2, timeline.subgraphs);
  const Timeline::Weights& weights = timeline.weights;
  const int64_t running = sum({fixed, weights.held, weights.in_transit, buffers, margin});
  if (!runtime.repacks_weights) return {running, running};
  if (runtime.arena == RuntimeModel::Arena::kHeap)
    return with_loading_in_heap(weights, running - weights.held);

  // While it loads, it holds a weight beside its packed copy, and all filters beside theirs. Those pass
  // through the heap, which keeps much of what they took. So do all weights that are inside the file.
  // A matrix that a subgraph reads keeps its first form until all are packed, and its own ones for good.
  const auto [outermost, inner_matrices] = weights.of_subgraphs;
  const int64_t loading = sum({fixed, std::max(weights.held, sum({weights.stored, weights.folded})),
                               weights.filters, inner_matrices, std::max(weights.largest, outermost)});
  const int64_t apart = std::max(sum({running, weights.filters, inner_matrices}), loading);
  const int64_t parsed =
      std::min(weights.stored, sum({weights.largest, weights.largest, weights.stored / 4}));
  return {sum({apart, parsed, weights.filters / 4, weights.mapped, weights.mapped / 4}), apart};
}

}  // namespace

MemoryUse memory_use(const Graph& graph, const Measure& measure) {
  const Timeline timeline = timeline_of(graph, Target(), measure);
  const std::vector<int64_t> live = live_bytes(timeline);
  MemoryUse use{.weight_bytes = timeline.weights.stored,
                .interface_bytes = interface_bytes(timeline),
                .peak_live_bytes = peak_of(live)};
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
    if (buffer.freed > peak && buffer.value != nullptr && seen.insert(buffer.value).second)
      alive.push_back(buffer);
  }
  std::ranges::stable_sort(alive, std::greater(), &Buffer::bytes);
  for (const Buffer& buffer : alive) use.alive_at_peak.push_back(buffer.value);
  return use;
}

Service service_of(const Model& model, const Domain& domain) {
  const auto varies = [&](Expr symbol) { return domain.at_min()(symbol) < domain.at_max()(symbol); };
  return {over_profile(domain),
          std::ranges::any_of(domain.input_symbols(), varies) ||
              std::ranges::any_of(domain.guarded_sizes(), varies),
          model.avoids_memory_pattern, model.opset(kOnnxfitDomain) != 0};
}

int64_t unavoidable_bytes(const Graph& graph, const Target& target, const Measure& measure) {
  const Timeline timeline = timeline_of(graph, target, measure);
  return with_weights(timeline, interface_bytes(timeline), target.runtime).with_external_data;
}

RuntimeUse runtime_use(const Graph& graph, const Target& target, const Service& service) {
  RuntimeModel runtime = target.runtime;
  const bool is_on_device = runtime.arena == RuntimeModel::Arena::kReserved;
  if (service.loads_kernels && runtime.arena == RuntimeModel::Arena::kTouched)
    runtime.base_bytes = sum({runtime.base_bytes, kLibraryBytes});
  RuntimeUse worst;
  for (int guess = 0, guesses = is_on_device ? Guess::kCountOnDevice : Guess::kCount;
       guess < guesses && worst.with_external_data <= service.of_interest; ++guess) {
    Timeline timeline = timeline_of(graph, target, service.largest, Guess(guess));
    if (service.avoids_memory_pattern) put_in_subgraph(timeline);
    if (runtime.arena == RuntimeModel::Arena::kNone)
      return with_weights(timeline, peak_of(live_bytes(timeline)), runtime);
    if (runtime.arena == RuntimeModel::Arena::kPlanned)
      return with_weights(timeline, peak_by_families(timeline, service.largest, service.sees_smaller_shapes),
                          runtime);
    const bool has_pattern = runtime.memory_pattern && !service.avoids_memory_pattern;
    const bool is_long = timeline.buffers.size() > kManyBuffers;
    if (is_long) guesses = kGuessesOfLongRun;
    const bool has_earlier =
        service.sees_smaller_shapes && std::cmp_less(guess, is_long ? 1 : kEarlierShares.size());
    const auto buffers = [&] {
      if (runtime.arena == RuntimeModel::Arena::kHeap) return heap_bytes(timeline);
      if (runtime.arena == RuntimeModel::Arena::kPooled) return pool_bytes(timeline, target, service);
      return replay_in_arena(timeline, runtime, has_pattern, Guess(guess),
                             has_earlier ? kEarlierShares.at(guess) : std::span<const double>());
    };
    const RuntimeUse use = with_weights(timeline, buffers(), runtime);
    worst = {std::max(worst.with_weights_inside, use.with_weights_inside),
             std::max(worst.with_external_data, use.with_external_data)};
  }
  return worst;
}

}  // namespace onnxfit
