#include "driver/packing.h"

#include <algorithm>

#include "cost/account.h"
#include "io/limits.h"
#include "io/shield.h"

namespace onnxfit {
namespace {

bool may_shield(const Model& model, const Target& target) {
  return target.may_avoid_pattern(model.opset()) && can_shield(model);
}

bool has_weights_to_move(const Model& model, const Target& target) {
  // A data file is then a burden on the caller, which a few weights are not worth.
  constexpr int64_t kFewBytes = 256 << 20;
  if (!target.runtime.opens_data_files && weight_bytes(model.graph()) < kFewBytes) return false;
  const auto is_large = [](const Value* weight) {
    return weight->initializer && weight->initializer->bytes &&
           weight->initializer->bytes->size() >= kMinWeightBytes;
  };
  return std::ranges::any_of(all_graphs(model.graph()), [&](const Graph* graph) {
    return std::ranges::any_of(graph->initializers, is_large);
  });
}

RuntimeUse use_of(const Model& model, const Domain& domain, const Target& target, bool shield,
                  int64_t most_bytes) {
  Service service = service_of(model, domain);
  service.avoids_memory_pattern = shield;
  service.of_interest = most_bytes;
  const RuntimeUse use = runtime_use(model.graph(), target, service);
  return has_weights_to_move(model, target) ? use
                                            : RuntimeUse{use.with_weights_inside, use.with_weights_inside};
}

}  // namespace

int64_t least_bytes(const Model& model, const Domain& domain, const Target& target, int64_t most_bytes) {
  if (!may_shield(model, target)) return use_of(model, domain, target, false, most_bytes).with_external_data;
  // The If has a price of its own, in handles or in weights, so it is not always the better way.
  const int64_t bytes = use_of(model, domain, target, true, most_bytes).with_external_data;
  return std::min(bytes,
                  use_of(model, domain, target, false, std::min(bytes, most_bytes)).with_external_data);
}

int64_t hoped_bytes(const Model& model, const Domain& domain, const Target& target) {
  return least_bytes(model, domain, target, 0);
}

Packing packing_within(int64_t budget, const Model& model, const Domain& domain, const Target& target) {
  const RuntimeUse plain = use_of(model, domain, target, false, budget);
  if (plain.with_external_data <= budget || !may_shield(model, target))
    return {plain.with_weights_inside > budget};
  // A runtime copies a subgraph several times as it loads, with all weights that are inside it.
  return {true, true};
}

}  // namespace onnxfit
