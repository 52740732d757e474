#include "cost/fusion.h"

#include <algorithm>
#include <ranges>

#include "ops/axes.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr int kRank = 4;
constexpr int64_t kMinHeadSize = 9;
constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kPaddedHeadSize = 16;
// A scale, a bias, a mask and a cast.
constexpr size_t kMaxSteps = 4;

bool is_product(const Node* node) {
  const auto has_rank = [](const Value* value) { return value->rank() == kRank; };
  return node != nullptr && node->is("MatMul") && shapes_known(*node) &&
         std::ranges::all_of(node->inputs, has_rank);
}

bool is_head(const Value* value) {
  const Expr size = value->shape().back();
  return size.constant() && fused_head_size(size) == size.constant();
}

bool is_step(const Node* node) {
  return has_trait(node, Operator::kElementwise) && shapes_known(*node) &&
         (has_trait(node, Operator::kMoves) || arithmetic_of(node) != Operator::Arithmetic::kOther);
}

// Follows the last value through elementwise nodes, and returns the node that comes after them.
const Node* follow(std::vector<const Value*>& chain, const Uses& uses) {
  const Node* next = uses.only(chain.back());
  for (size_t steps = 0;
       steps < kMaxSteps && is_step(next) && next->output()->shape() == chain.back()->shape(); ++steps) {
    next = uses.only(chain.emplace_back(next->output()));
  }
  return next;
}

bool is_per_channel(const Value* value) {
  const auto is_long = [](Expr dim) { return dim != 1; };
  return value != nullptr && value->fact.shape && std::ranges::count_if(value->shape(), is_long) <= 1;
}

}  // namespace

std::optional<int64_t> fused_head_size(Expr size) {
  const int64_t known = size.constant().value_or(0);
  if (known < 1 || known > kMaxHeadSize) return std::nullopt;
  return known < kMinHeadSize ? kPaddedHeadSize : known;
}

std::unordered_set<const Value*> fused_elements(const Graph& graph) {
  constexpr unsigned kMovesOnly = Operator::kReshapes | Operator::kPermutes | Operator::kRepeats;
  const Uses uses(graph);
  std::unordered_set<const Value*> fused;
  for (const Node* node : graph.nodes | std::views::reverse) {
    const Node* reader = uses.only(node->output());
    if (reader == nullptr || !has_trait(node, Operator::kElementwise | kMovesOnly) || !shapes_known(*node) ||
        node->output()->fact.contents)
      continue;
    const Operator::Arithmetic kind = arithmetic_of(reader);
    if (has_trait(reader, Operator::kElementwise) || kind == Operator::Arithmetic::kSum ||
        kind == Operator::Arithmetic::kMean ||
        (has_trait(reader, kMovesOnly) && fused.contains(reader->output())))
      fused.insert(node->output());
  }
  return fused;
}

std::unordered_set<const Value*> fused_scores(const Graph& graph, const std::vector<DataType>& types) {
  std::unordered_set<const Value*> fused;
  if (types.empty()) return fused;
  const Uses uses(graph);
  for (const Node* node : graph.nodes) {
    if (!is_product(node) || std::ranges::count(types, node->output()->type()) == 0 ||
        !is_head(node->inputs[0]))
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

std::unordered_set<const Node*> repacked_convolutions(const Graph& graph) {
  std::unordered_set<const Node*> repacked;
  std::unordered_set<const Value*> scaled;
  for (const Node* node : graph.nodes | std::views::reverse) {
    const bool passes_scale = node->is("Add") && scaled.contains(node->output());
    if (node->is("BatchNormalization") ||
        ((node->is("Mul") || passes_scale) && is_per_channel(node->input(1)))) {
      scaled.insert(node->input(0));
    } else if (has_trait(node, Operator::kPrepared)) {
      const Value* filter = node->input(1);
      const bool stays = (node->is("Conv") || node->op == "FusedConv") && filter != nullptr &&
                         filter->initializer && filter->type() == DataType::kFloat && filter->rank() != 4;
      if (!stays || scaled.contains(node->output())) repacked.insert(node);
    }
  }
  return repacked;
}

bool is_read_transposed(const Node& node, const Value* operand) {
  const Node* producer = operand != nullptr ? operand->producer : nullptr;
  if (!node.is("MatMul") || !has_trait(producer, Operator::kPermutes) ||
      operand->type() != DataType::kFloat || operand->rank() < 2 || producer->inputs[0]->initializer ||
      has_trait(producer->inputs[0]->producer, Operator::kDequantizes))
    return false;
  Integers swap = axes_between(0, operand->rank());
  std::swap(swap.back(), swap[swap.size() - 2]);
  return producer->get<Integers>("perm") == swap;
}

}  // namespace onnxfit
