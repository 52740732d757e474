#include "rewrite/attention_match.h"

#include <algorithm>
#include <cmath>

#include "rewrite/causal.h"

namespace onnxfit {
namespace {

constexpr int kMaxSteps = 16;
// Added to a score, this leaves it no weight. Float16 goes little lower.
constexpr double kHiding = -6e4;
// A number that swallows any float32 score which is added to it.
constexpr double kSwallowing = -1e30;

bool same_matrices(const Value* a, const Value* b) {
  return a->rank() >= 2 && b->rank() >= 2 &&
         std::equal(a->shape().end() - 2, a->shape().end(), b->shape().end() - 2);
}

Shape batch_of(const Value* scores) { return dims_between(scores->shape(), 0, scores->rank() - 2); }

// Changes nothing but the precision, or how the batch is laid out.
bool passes_through(const Node& node) {
  const bool converts = (node.is("Cast") || node.is("CastLike")) && is_floating(node.output()->type()) &&
                        is_floating(node.inputs[0]->type());
  const bool is_off =
      node.is("Dropout") && (node.input(2) == nullptr || node.inputs[2]->fact.constant_scalar() == 0.0);
  return converts || is_off || node.is("Identity") ||
         (has_trait(&node, Operator::kReshapes) && same_matrices(node.inputs[0], node.output()));
}

class Matcher {
 public:
  Matcher(const Uses& uses, Domain& domain) : uses_(uses), domain_(domain) {}

  std::optional<AttentionMatch> match(const Node& softmax) {
    const Signature factors = signature_of(softmax, domain_);
    const auto normalized = [](const Factor& factor) { return factor.kind == Factor::Kind::kNormalize; };
    if (factors.size() < 2 || std::ranges::count_if(factors, normalized) != 1 || !normalized(factors.back()))
      return std::nullopt;
    match_.scores = softmax.output();
    return match_values(softmax.output()) && match_scores(softmax.inputs[0]) ? std::optional(match_)
                                                                             : std::nullopt;
  }

 private:
  // Those that only ask for the shape or the type do not count.
  std::vector<const Node*> readers(const Value* value) const {
    std::vector<const Node*> all;
    for (const Node* node : uses_.of(value)) {
      if (!node->is("Shape") && !node->is("Size") && !(node->is("CastLike") && node->inputs[0] != value))
        all.push_back(node);
    }
    return uses_.is_output(value) ? std::vector<const Node*>() : all;
  }

  // Where(IsNaN(weights), 0, weights) gives a query that sees no key zeros, as the fused operators do.
  static bool zeroes_nan(const std::vector<const Node*>& readers, const Value* weights) {
    return readers.size() == 2 && readers[0]->is("IsNaN") && readers[1]->is("Where") &&
           readers[1]->inputs[0] == readers[0]->output() && readers[1]->inputs[2] == weights &&
           readers[1]->inputs[1]->fact.constant_scalar() == 0.0;
  }

  static bool covers(const AttentionMatch::Operand& operand) {
    for (int axis = 0; axis < operand.value->rank(); ++axis) {
      if (std::ranges::count(operand.axes, axis) == 0 && operand.value->shape()[axis] != 1) return false;
    }
    return std::count(operand.axes.end() - 2, operand.axes.end(), kNoAxis) == 0;
  }

  bool match_values(const Value* weights) {
    for (int step = 0; step < kMaxSteps; ++step) {
      const std::vector<const Node*> next = readers(weights);
      const bool zeroes = zeroes_nan(next, weights);
      if ((next.size() != 1 && !zeroes) || !shapes_known(*next.back())) return false;
      if (has_trait(next.back(), Operator::kContracts)) return match_mixing(*next.back(), weights);
      if (!zeroes && !passes_through(*next.back())) return false;
      weights = next.back()->output();
    }
    return false;
  }

  bool match_mixing(const Node& node, const Value* weights) {
    if (node.inputs.size() != 2 || node.inputs[0] == node.inputs[1]) return false;
    const size_t side = node.inputs[0] == weights ? 0 : 1;
    const int rank = weights->rank();
    match_.value = {node.inputs[1 - side], std::vector<int>(rank, kNoAxis), batch_of(weights)};
    match_.result = {node.output(), std::vector<int>(rank, kNoAxis), batch_of(weights)};
    for (const Factor& factor : signature_of(node, domain_)) {
      const int axis = factor.input(side);
      if ((factor.kind == Factor::Kind::kReduce) != (axis == rank - 1)) return false;
      if (axis == rank - 2 && factor.input(1 - side) != kNoAxis) return false;
      if (axis == kNoAxis && match_.result.axes.back() != kNoAxis) return false;
      if (axis != rank - 2)
        match_.value.axes[axis == kNoAxis ? rank - 1 : std::min(axis, rank - 2)] = factor.input(1 - side);
      if (axis != rank - 1) match_.result.axes[axis == kNoAxis ? rank - 1 : axis] = factor.output();
    }
    return covers(match_.value) && covers(match_.result) &&
           std::ranges::count(match_.result.axes, kNoAxis) == 0;
  }

  bool match_scores(Value* scores) {
    for (int step = 0; step < kMaxSteps; ++step) {
      const Node* node = scores->producer;
      if (node == nullptr || !shapes_known(*node) || readers(scores).size() != 1) return false;
      if (has_trait(node, Operator::kContracts)) return match_comparing(*node);
      Value* next = passes_through(*node) ? node->inputs[0] : unscaled(*node);
      if (next == nullptr) next = unmasked(*node);
      if (next == nullptr || (next->shape() != scores->shape() && !passes_through(*node))) return false;
      scores = next;
    }
    return false;
  }

  // The operand of a multiplication by a constant, which goes into the scale.
  Value* unscaled(const Node& node) {
    for (size_t side = node.is("Mul") ? 0 : 1; side < 2 && (node.is("Mul") || node.is("Div")); ++side) {
      const std::optional<double> by = node.inputs[side]->fact.constant_scalar();
      if (!by || !(*by > 0) || std::isinf(*by) || node.inputs[1 - side]->shape() != node.output()->shape())
        continue;
      match_.scale *= node.is("Mul") ? *by : 1 / *by;
      return node.inputs[1 - side];
    }
    return nullptr;
  }

  static bool leads_to_contraction(const Value* value) {
    for (int step = 0; step < kMaxSteps && value->producer != nullptr && !value->producer->inputs.empty();
         ++step) {
      if (has_trait(value->producer, Operator::kContracts)) return true;
      const Values& inputs = value->producer->inputs;
      const auto is_full = [&](const Value* one) {
        return one != nullptr && one->type() != DataType::kBool && one->fact.shape &&
               same_matrices(one, value);
      };
      const auto next = std::ranges::find_if(inputs, is_full);
      if (next == inputs.end()) break;
      value = *next;
    }
    return false;
  }

  Value* unmasked(const Node& node) {
    if ((!node.is("Add") && !node.is("Where")) || match_.scale != 1) return nullptr;
    const Value* result = node.output();
    const size_t last = node.inputs.size() - 1;
    const bool is_first =
        node.inputs[last - 1]->shape() == result->shape() && leads_to_contraction(node.inputs[last - 1]);
    Value* scores = node.inputs[is_first ? last - 1 : last];
    Value* other = node.inputs[is_first ? last : last - 1];
    AttentionMatch::Mask mask{other, batch_of(result), true};
    if (node.is("Where")) {
      // A mask that is applied later must not lift the fill.
      const std::optional<double> fill = other->fact.constant_scalar();
      if (!fill || !(*fill <= kHiding) || match_.mask) return nullptr;
      mask = {node.inputs[0], batch_of(result), false, is_first, *fill};
    }
    if (const auto zones =
            zones_of(mask.value, result->shape()[result->rank() - 2], result->shape().back())) {
      const auto bias = [&](double number) {
        return mask.is_added ? number : (number != 0) == mask.keeps_if ? 0 : mask.fill;
      };
      if (bias(zones->earlier) == 0 && bias(zones->later) == 0) return scores;
      // With a finite fill, another mask could bring the visible keys down to the hidden ones.
      if (bias(zones->earlier) == 0 && bias(zones->later) <= kHiding &&
          (!match_.mask || std::isinf(bias(zones->later)))) {
        match_.causal = true;
        is_softly_causal_ = !std::isinf(bias(zones->later));
        return scores;
      }
    }
    if (match_.mask || is_softly_causal_ || (!mask.is_added && mask.fill > kSwallowing)) return nullptr;
    match_.mask = mask;
    return scores;
  }

  bool match_comparing(const Node& node) {
    const Signature factors = signature_of(node, domain_);
    const int rank = node.output()->rank();
    const auto keys =
        std::ranges::find(factors, rank - 1, [](const Factor& factor) { return factor.output(); });
    if (node.inputs.size() != 2 || keys == factors.end() || std::ssize(factors) != rank + 1) return false;
    const size_t key_side = keys->input(0) == kNoAxis ? 1 : 0;
    for (const auto& [operand, side, own] :
         {std::tuple(&match_.query, 1 - key_side, rank - 2), {&match_.key, key_side, rank - 1}}) {
      *operand = {node.inputs[side], std::vector<int>(rank, kNoAxis), batch_of(node.output())};
      for (const Factor& factor : factors) {
        const int axis = factor.output();
        if (axis < rank - 2 || axis == own)
          operand->axes[axis == kNoAxis ? rank - 1 : std::min(axis, rank - 2)] = factor.input(side);
      }
      if (!covers(*operand)) return false;
      const Node* producer = operand->value->producer;
      Value* plain = producer != nullptr && shapes_known(*producer) ? unscaled(*producer) : nullptr;
      if (plain != nullptr) operand->value = plain;
    }
    return match_.query.size() == match_.key.size();
  }

  const Uses& uses_;
  Domain& domain_;
  AttentionMatch match_;
  bool is_softly_causal_ = false;
};

}  // namespace

std::vector<AttentionMatch> find_attention(const Graph& graph, Domain& domain) {
  const Uses uses(graph);
  std::vector<AttentionMatch> matches;
  for (const Node* node : graph.nodes) {
    if (!node->is("Softmax")) continue;
    if (auto match = Matcher(uses, domain).match(*node)) matches.push_back(std::move(*match));
  }
  return matches;
}

}  // namespace onnxfit
