#include "stream/constants.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr int kMaxSteps = 6;
constexpr unsigned kPlain = Operator::kElementwise | Operator::kReshapes | Operator::kMoves |
                            Operator::kPermutes | Operator::kConverts | Operator::kDequantizes;

}  // namespace

Constants::Constants(const Model& model) {
  for (const Graph* graph : all_graphs(model.graph())) {
    for (Value* weight : graph->initializers) origins_[weight] = {weight};
    for (const Value* input : graph->inputs) origins_.erase(input);
    for (const Node* node : graph->nodes) {
      const std::vector<Value*> read = values_read(*node);
      if (read.empty() || !std::ranges::all_of(read, [&](const Value* value) { return contains(value); }))
        continue;
      const bool is_plain =
          has_trait(node, kPlain) && !node->is("Dropout") && node->outputs.size() == 1 && shapes_known(*node);
      int steps = is_plain ? 1 : kMaxSteps + 1;
      std::vector<Value*> all;
      for (const Value* value : read) {
        steps = std::min(steps + steps_[value], kMaxSteps + 1);
        if (is_near(value)) std::ranges::copy(origins(value), std::back_inserter(all));
      }
      for (const Value* output : node->outputs) {
        if (output == nullptr) continue;
        origins_[output] = all;
        steps_[output] = steps;
      }
    }
  }
}

const std::vector<Value*>& Constants::origins(const Value* value) const {
  static const std::vector<Value*> kNone;
  const auto found = origins_.find(value);
  return found == origins_.end() ? kNone : found->second;
}

bool Constants::is_near(const Value* value) const {
  const auto found = steps_.find(value);
  return contains(value) && (found == steps_.end() || found->second <= kMaxSteps);
}

}  // namespace onnxfit
