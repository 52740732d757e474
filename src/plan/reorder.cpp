#include "plan/reorder.h"

#include <algorithm>

#include "cost/account.h"

namespace onnxfit {
namespace {

constexpr double kClearGain = 0.75;

// Back from the results, and to the operand with the longest history first: the others then wait least.
std::vector<Node*> deepest_first(const Graph& graph) {
  const size_t count = graph.nodes.size();
  std::unordered_map<const Node*, size_t> positions(count);
  std::vector<std::vector<size_t>> producers(count);
  std::vector<int64_t> depths(count);
  std::vector<bool> is_read(count);
  for (size_t i = 0; i < count; ++i) {
    for (const Value* value : values_read(*graph.nodes[i])) {
      const auto found = positions.find(value->producer);
      if (found == positions.end()) continue;
      is_read[producers[i].emplace_back(found->second)] = true;
      depths[i] = std::max(depths[i], depths[found->second] + 1);
    }
    positions.emplace(graph.nodes[i], i);
  }

  std::vector<std::pair<size_t, bool>> pending;  // a position, and whether its operands are done
  const auto visit = [&](std::vector<size_t> all) {
    std::ranges::sort(all, {}, [&](size_t i) { return std::pair(depths[i], count - i); });
    for (const size_t i : all) pending.emplace_back(i, false);
  };
  std::vector<size_t> ends;
  for (size_t i = 0; i < count; ++i) {
    if (!is_read[i]) ends.push_back(i);
  }
  visit(std::move(ends));
  std::vector<bool> is_seen(count);
  std::vector<Node*> order;
  while (!pending.empty()) {
    const auto [position, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) order.push_back(graph.nodes[position]);
    if (is_seen[position]) continue;
    is_seen[position] = true;
    pending.emplace_back(position, true);
    visit(std::move(producers[position]));
  }
  return order;
}

// What waits while each node runs, weighed by the size of its result. Its own values may yet be cut.
double burden(const MemoryUse& use, const Measure& measure) {
  const auto bytes = [&](const std::vector<Value*>& values) {
    double sum = 0;
    for (const Value* value : values) {
      const int64_t size =
          value != nullptr && value->producer != nullptr ? bytes_of(value->fact, measure) : 0;
      sum += size == kUnbounded ? 0 : static_cast<double>(size);
    }
    return sum;
  };
  double total = 0;
  for (const auto& [node, live] : use.steps) {
    const double results = bytes(node->outputs);
    total += results * std::max(static_cast<double>(live) - results - bytes(node->inputs), 0.0);
  }
  return total;
}

}  // namespace

bool order_by_branches(Graph& graph, const Measure& measure) {
  const MemoryUse before = memory_use(graph, measure);
  std::vector<Node*> nodes = std::exchange(graph.nodes, deepest_first(graph));
  const MemoryUse after = memory_use(graph, measure);
  if (after.peak_live_bytes <= before.peak_live_bytes &&
      burden(after, measure) < kClearGain * burden(before, measure))
    return true;
  graph.nodes = std::move(nodes);
  return false;
}

}  // namespace onnxfit
