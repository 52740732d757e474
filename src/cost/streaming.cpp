#include "cost/streaming.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// One weight is in use while the next one arrives.
constexpr int64_t kWeightsInFlight = 2;

}  // namespace

bool streams_by_itself(const RuntimeModel& runtime) {
  return runtime.streams_weights && runtime.arena == RuntimeModel::Arena::kPlanned;
}

bool maps_weights(const RuntimeModel& runtime) { return runtime.streams_weights && runtime.repacks_weights; }

std::unordered_set<const Value*> mapped_weights(const Graph& graph, const RuntimeModel& runtime) {
  if (!maps_weights(runtime)) return {};
  std::unordered_set<const Value*> mapped, copied, unforeseen;
  const auto is_unforeseen = [&](const Value* value) { return unforeseen.contains(value); };
  for (const Graph* one : all_graphs(graph)) {
    unforeseen.insert(one->inputs.begin(), one->inputs.end());
    copied.insert(one->outputs.begin(), one->outputs.end());
    for (const Node* node : one->nodes) {
      const bool is_shape =
          has_trait(node, Operator::kMeasures) && shapes_known(*node) && node->output()->rank() > 0;
      if (!is_shape && std::ranges::any_of(values_read(*node), is_unforeseen)) {
        for (const Value* output : node->outputs) unforeseen.insert(output);
        unforeseen.erase(nullptr);
      }
      const bool waits = has_trait(node, Operator::kReshapes) && is_unforeseen(node->input(1));
      for (const Value* input : node->inputs) {
        if (input != nullptr && input->initializer)
          (waits && input == node->inputs[0] ? mapped : copied).insert(input);
      }
    }
  }
  std::erase_if(mapped, [&](const Value* weight) {
    return copied.contains(weight) || !weight->initializer->bytes ||
           weight->initializer->bytes->size() < kLeastStreamedBytes;
  });
  return mapped;
}

void leave_out_streamed(Timeline::Weights& weights, const std::unordered_set<const Value*>& mapped,
                        const RuntimeModel& runtime) {
  for (const Value* weight : mapped) weights.mapped += weight->initializer.value().bytes->size();
  weights.stored -= weights.mapped;
  if (!streams_by_itself(runtime)) return;
  int64_t held = saturating_mul(kWeightsInFlight, weights.largest);
  for (const int64_t bytes : weights.sizes)
    held = saturating_add(held, bytes < kLeastStreamedBytes ? bytes : 0);
  weights.held = std::min(weights.held, held);
}

}  // namespace onnxfit
