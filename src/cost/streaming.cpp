#include "cost/streaming.h"

#include <algorithm>

#include "ops/operator.h"
#include "program/streamed.h"

namespace onnxfit {
namespace {

// One weight is in use while the next one arrives.
constexpr int64_t kWeightsInFlight = 2;
// A device's page tables have 8 bytes for each 4 KiB of the host's memory that it can read.
constexpr int64_t kBytesPerTableByte = 512;

}  // namespace

bool streams_by_itself(const RuntimeModel& runtime) {
  return runtime.streams_weights && runtime.arena == RuntimeModel::Arena::kPlanned;
}

bool leaves_weights_in_file(const RuntimeModel& runtime) {
  return runtime.streams_weights && !streams_by_itself(runtime);
}

bool sends_weights(const RuntimeModel& runtime) {
  return runtime.streams_weights && runtime.arena == RuntimeModel::Arena::kReserved;
}

Streamed streamed_weights(const Graph& graph, const RuntimeModel& runtime) {
  if (!leaves_weights_in_file(runtime)) return {};
  int64_t ring_bytes = 0;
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
      const bool is_ours = node->domain == kOnnxfitDomain && node->op == program::kStreamedName;
      if (is_ours) ring_bytes = std::max(ring_bytes, node->get<int64_t>(program::kRingBytes));
      const bool waits = sends_weights(runtime)
                             ? is_ours
                             : has_trait(node, Operator::kReshapes) && is_unforeseen(node->input(1));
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
  return {std::move(mapped), ring_bytes};
}

void leave_out_streamed(Timeline::Weights& weights, const Streamed& streamed, const RuntimeModel& runtime) {
  for (const Value* weight : streamed.weights) weights.mapped += weight->initializer.value().bytes->size();
  weights.stored -= weights.mapped;
  if (sends_weights(runtime))
    weights.in_transit = saturating_add(streamed.ring_bytes, weights.mapped / kBytesPerTableByte);
  if (!streams_by_itself(runtime)) return;
  int64_t held = saturating_mul(kWeightsInFlight, weights.largest);
  for (const int64_t bytes : weights.sizes)
    held = saturating_add(held, bytes < kLeastStreamedBytes ? bytes : 0);
  weights.held = std::min(weights.held, held);
}

}  // namespace onnxfit
