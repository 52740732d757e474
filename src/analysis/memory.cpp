#include "analysis/memory.h"

#include <algorithm>

#include "analysis/inference.h"

namespace onnxfit {

int64_t weight_bytes(const Graph& graph) {
  int64_t total = 0;
  for (const Graph* one : all_graphs(graph)) {
    std::vector<Value*> weights = one->initializers;
    weights.insert(weights.end(), one->inputs.begin(), one->inputs.end());
    std::unordered_set<const Value*> counted;
    for (const Value* value : weights) {
      if (!value->initializer || !counted.insert(value).second) continue;
      total = saturating_add(total, byte_size(value->initializer->type, value->initializer->elements()));
    }
  }
  return total;
}

Measure over_profile(const Domain& domain) {
  return [&domain](Expr expr) { return domain.ranges().upper(expr); };
}

Measure at_point(Point point) {
  return [point = std::move(point)](Expr expr) { return point(expr); };
}

int64_t elements_of(const Shape& shape, const Measure& measure) {
  int64_t elements = 1;
  for (const Expr size : shape) elements = saturating_mul(elements, std::max<int64_t>(measure(size), 0));
  return elements;
}

int64_t elements_of(const Fact& fact, const Measure& measure) {
  return fact.shape ? elements_of(*fact.shape, measure) : kUnbounded;
}

int64_t bytes_of(const Fact& fact, const Measure& measure) {
  const int64_t elements = elements_of(fact, measure);
  return elements == kUnbounded ? kUnbounded : byte_size(fact.type, elements);
}

std::vector<Lifetime> lifetimes_of(const Graph& graph, const Measure& measure) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<const Value*, size_t> index;
  const auto add = [&](const Value* value, size_t first, size_t last) {
    if (value == nullptr || value->initializer) return;
    const int64_t bytes = bytes_of(value->fact, measure);
    index[value] = lifetimes.size();
    lifetimes.push_back({value, first, last, bytes == kUnbounded ? 0 : std::min(bytes, kMostCountedBytes)});
  };
  const auto extend = [&](const std::vector<Value*>& values, size_t step) {
    for (const Value* value : values) {
      if (const auto found = index.find(value); found != index.end())
        lifetimes[found->second].last = std::max(lifetimes[found->second].last, step);
    }
  };
  const size_t end = std::max<size_t>(graph.nodes.size(), 1) - 1;
  // The caller holds on to the inputs.
  for (const Value* input : graph.inputs) add(input, 0, end);
  for (size_t step = 0; step < graph.nodes.size(); ++step) {
    extend(values_read(*graph.nodes[step]), step);
    for (const Value* output : graph.nodes[step]->outputs) add(output, step, step);
  }
  extend(graph.outputs, end);
  return lifetimes;
}

int64_t inner_bytes(const Node& node, const Measure& measure) {
  int64_t most = 0;
  for (const Graph* subgraph : reachable_subgraphs(node)) {
    int64_t bytes = memory_use(*subgraph, measure).peak_live_bytes;
    if (node.is("If")) {
      // A branch writes straight into the node's results, which are counted outside it.
      for (const Value* output : subgraph->outputs) {
        const int64_t own = bytes_of(output->fact, measure);
        if (own != kUnbounded) bytes = std::max<int64_t>(bytes - own, 0);
      }
    } else {
      // The results of each iteration are kept, and copied into a stack once the last is over.
      int64_t stacked = 0;
      const auto carried = static_cast<size_t>(
          std::max<int64_t>(std::ssize(subgraph->inputs) - node.get<int64_t>("num_scan_inputs", 2), 0));
      for (size_t i = carried; i < node.outputs.size(); ++i) {
        const int64_t own =
            node.outputs[i] == nullptr ? kUnbounded : bytes_of(node.outputs[i]->fact, measure);
        if (own != kUnbounded) stacked = saturating_add(stacked, own);
      }
      bytes = std::max(bytes, stacked);
    }
    most = std::max(most, bytes);
  }
  return most;
}

MemoryUse memory_use(const Graph& graph, const Measure& measure) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph, measure);
  std::vector<__int128_t> changes(graph.nodes.size() + 2);
  for (const Lifetime& lifetime : lifetimes) {
    changes[lifetime.first] += lifetime.bytes;
    changes[lifetime.last + 1] -= lifetime.bytes;
  }
  MemoryUse use;
  use.weight_bytes = weight_bytes(graph);
  const auto saturated = [](__int128_t bytes) {
    return static_cast<int64_t>(std::min<__int128_t>(bytes, kUnbounded));
  };
  if (graph.nodes.empty()) use.peak_live_bytes = saturated(changes[0]);
  __int128_t live = 0;
  for (const Node* node : graph.nodes) {
    live += changes[use.steps.size()];
    const int64_t bytes = saturated(live + inner_bytes(*node, measure));
    if (bytes > use.peak_live_bytes) {
      use.peak_live_bytes = bytes;
      use.peak_step = use.steps.size();
    }
    use.steps.push_back({node, bytes});
  }
  std::vector<Lifetime> alive;
  std::ranges::copy_if(lifetimes, std::back_inserter(alive), [&](const Lifetime& one) {
    return one.first <= use.peak_step && use.peak_step <= one.last;
  });
  std::ranges::stable_sort(alive, std::greater(), &Lifetime::bytes);
  for (const Lifetime& one : alive) use.alive_at_peak.push_back(one.value);
  return use;
}

}  // namespace onnxfit
