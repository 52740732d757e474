#include "stream/residency.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cost/costs.h"
#include "cost/streaming.h"

namespace onnxfit {
namespace {

int64_t stored_bytes(const Value* weight) {
  const Tensor& tensor = weight->initializer.value();
  return tensor.bytes ? tensor.bytes->size() : 0;
}

bool can_wait(const Node& node, const Constants& constants) {
  if (why_opaque(node) || has_trait(&node, Operator::kQuantizes | Operator::kDequantizes)) return false;
  if (constants.computes(node)) return constants.is_near(node.output());
  const auto is_quantized = [&](const Value* input) {
    return std::ranges::any_of(constants.origins(input), [](const Value* weight) {
      return !is_floating(weight->type()) && stored_bytes(weight) >= kLeastStreamedBytes;
    });
  };
  return awaited_operand(node, constants) != nullptr && std::ranges::none_of(node.inputs, is_quantized);
}

// 0, 1/2, 1/4, 3/4, ...: any first few of an order by this are spread evenly.
double spread(size_t index) {
  double place = 0;
  for (double step = 0.5; index > 0; index /= 2, step /= 2) place += index % 2 == 1 ? step : 0;
  return place;
}

}  // namespace

Value* awaited_operand(const Node& node, const Constants& constants) {
  Value* best = nullptr;
  for (Value* input : node.inputs) {
    if (input == nullptr || constants.contains(input) || !input->fact.shape) continue;
    // Another reader would part a dequantisation from its operator, and a Slice there breaks the optimizer.
    if (has_trait(input->producer, Operator::kDequantizes)) continue;
    // A runtime may know sizes long before.
    if (best == nullptr || (best->fact.contents && !input->fact.contents)) best = input;
  }
  return best;
}

std::vector<StreamableWeight> streamable_weights(Model& model, Domain& domain, const Limits& limits) {
  const Constants constants(model);
  std::vector<StreamableWeight> all;
  std::unordered_map<const Value*, size_t> places;
  std::unordered_set<const Value*> barred;
  const auto bar = [&](const Value* value) {
    barred.insert(constants.origins(value).begin(), constants.origins(value).end());
  };
  for (const Graph* graph : all_graphs(model.graph())) {
    const Costs costs(*graph, limits.target);
    std::ranges::for_each(graph->outputs, bar);
    for (const Node* node : graph->nodes) {
      if (!can_wait(*node, constants)) std::ranges::for_each(node->inputs, bar);
      if (constants.computes(*node)) continue;
      for (const Value* input : node->inputs) {
        for (Value* weight : constants.origins(input)) {
          const auto [place, added] = places.try_emplace(weight, all.size());
          if (added) all.push_back({weight, stored_bytes(weight), 0});
          all[place->second].seconds += costs.seconds(*node, at_point(domain.at_opt()), domain);
        }
      }
    }
  }
  // Once it is streamed, a weight is a computed tensor too.
  std::erase_if(all, [&](const StreamableWeight& one) {
    return barred.contains(one.weight) || one.bytes < kLeastStreamedBytes ||
           !is_floating(one.weight->type()) ||
           one.weight->initializer->elements() > limits.element_limit("", one.weight->type());
  });
  return all;
}

Residency choose_residency(const std::vector<StreamableWeight>& weights, int64_t most_bytes,
                           Keeping keeping) {
  std::vector<size_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    const double work = std::round(std::log2(weights[i].seconds / static_cast<double>(weights[i].bytes)));
    return std::pair(keeping == Keeping::kBusiest ? -work : work, spread(i));
  });
  std::vector<bool> stays(weights.size());
  for (const size_t i : order) {
    if (weights[i].bytes > most_bytes) break;
    most_bytes -= weights[i].bytes;
    stays[i] = true;
  }
  Residency residency;
  for (size_t i = 0; i < weights.size(); ++i)
    (stays[i] ? residency.resident : residency.streamed).push_back(weights[i]);
  return residency;
}

int64_t total_bytes(const std::vector<StreamableWeight>& weights) {
  int64_t total = 0;
  for (const StreamableWeight& one : weights) total = checked_add(total, one.bytes);
  return total;
}

}  // namespace onnxfit
