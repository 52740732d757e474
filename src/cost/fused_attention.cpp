#include "cost/fused_attention.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr int kRank = 4;
constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kHeadSizeMultiple = 8;
// A scale, a bias, a mask and a cast.
constexpr size_t kMaxSteps = 4;

bool is_product(const Node* node) {
  const auto has_rank = [](const Value* value) { return value->rank() == kRank; };
  return node != nullptr && node->is("MatMul") && shapes_known(*node) &&
         std::ranges::all_of(node->inputs, has_rank);
}

bool is_head(const Value* value) {
  const int64_t size = value->shape().back().constant().value_or(0);
  return size > 0 && size <= kMaxHeadSize && size % kHeadSizeMultiple == 0;
}

// Follows the last value through elementwise nodes, and returns the node that comes after them.
const Node* follow(std::vector<const Value*>& chain, const Uses& uses) {
  const Node* next = uses.only(chain.back());
  for (size_t steps = 0; steps < kMaxSteps && has_trait(next, Operator::kElementwise) && shapes_known(*next) &&
                         next->output()->shape() == chain.back()->shape();
       ++steps) {
    next = uses.only(chain.emplace_back(next->output()));
  }
  return next;
}

}  // namespace

std::unordered_set<const Value*> fused_scores(const Graph& graph, const std::vector<DataType>& types) {
  std::unordered_set<const Value*> fused;
  if (types.empty()) return fused;
  const Uses uses(graph);
  for (const Node* node : graph.nodes) {
    if (!is_product(node) || std::ranges::count(types, node->output()->type()) == 0 || !is_head(node->inputs[0]))
      continue;
    std::vector<const Value*> chain = {node->output()};
    const Node* softmax = follow(chain, uses);
    if (softmax == nullptr || !softmax->is("Softmax") ||
        (softmax->get<int64_t>("axis", softmax->opset < 13 ? 1 : -1) + kRank) % kRank != kRank - 1)
      continue;
    const Node* last = uses.only(chain.emplace_back(softmax->output()));
    if (has_trait(last, Operator::kConverts)) last = uses.only(chain.emplace_back(last->output()));
    if (is_product(last) && last->inputs[0] == chain.back() && is_head(last->output()))
      fused.insert(chain.begin(), chain.end());
  }
  return fused;
}

}  // namespace onnxfit
