#include "cost/order.h"

#include <algorithm>

namespace onnxfit {

std::vector<Node*> depth_first_order(const Graph& graph, const Guess& guess) {
  const size_t count = graph.nodes.size();
  std::unordered_map<const Node*, size_t> positions(count);
  std::vector<std::vector<size_t>> producers(count);
  std::vector<bool> is_read(count);
  for (size_t i = 0; i < count; ++i) {
    for (const Value* value : values_read(*graph.nodes[i])) {
      if (const auto found = positions.find(value->producer); found != positions.end())
        is_read[producers[i].emplace_back(found->second)] = true;
    }
    std::ranges::sort(producers[i]);
    if (guess.reverses(i)) std::ranges::reverse(producers[i]);
    positions.emplace(graph.nodes[i], i);
  }

  struct Visit {
    size_t position;
    bool leaves;
  };
  std::vector<Visit> pending;
  for (size_t i = 0; i < count; ++i) {
    if (!is_read[i]) pending.push_back({i, false});
  }
  std::vector<bool> is_seen(count);
  std::vector<Node*> order;
  while (!pending.empty()) {
    const Visit visit = pending.back();
    pending.pop_back();
    if (visit.leaves) order.push_back(graph.nodes[visit.position]);
    if (is_seen[visit.position]) continue;
    is_seen[visit.position] = true;
    pending.push_back({visit.position, true});
    for (const size_t producer : producers[visit.position]) pending.push_back({producer, false});
  }
  return order;
}

}  // namespace onnxfit
