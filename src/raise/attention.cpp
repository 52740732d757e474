// Attention is a contraction, a softmax over one of its axes, and a contraction over that same axis, with
// only scaling, masking and changes of type or batch layout between them.
#include <algorithm>

#include "ops/axes.h"
#include "raise/mask.h"
#include "rewrite/layouts.h"

namespace onnxfit {
namespace {

using Arithmetic = Operator::Arithmetic;

// `axes` lists the value's batch axes, then its length, then its head size. kNoAxis where it is broadcast.
struct HeadsOperand {
  Value* value = nullptr;
  std::vector<int> axes;
  Shape batch;

  Expr length() const { return value->shape()[axes[axes.size() - 2]]; }
  Expr size() const { return value->shape()[axes.back()]; }

  bool is_covered() const {
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0 && value->shape()[axis] != 1) return false;
    }
    return std::count(axes.end() - 2, axes.end(), kNoAxis) == 0;
  }
};

Shape batch_of(const Shape& scores) { return dims_between(scores, 0, static_cast<int>(scores.size()) - 2); }

// Changes nothing but the precision, or how the batch is laid out.
bool passes_through(const Node& node, Domain& domain) {
  const Value* from = node.input(0);
  if (from == nullptr || !is_floating(from->type()) || from->rank() < 2 || node.output()->rank() < 2)
    return false;
  return has_trait(&node, Operator::kConverts) || arithmetic_of(&node) == Arithmetic::kIdentity ||
         (node.is("Dropout") && !signature_of(node, domain).empty()) ||
         (has_trait(&node, Operator::kReshapes) &&
          std::equal(from->shape().end() - 2, from->shape().end(), node.output()->shape().end() - 2));
}

// Heads that were folded into the batch: those of its parts that lie after the length in memory.
Expr folded_heads(const HeadsOperand& query) {
  View view = view_of(query.value);
  const auto groups = group_atoms(view, query.value->shape());
  const int batch_axis = query.axes.size() > 2 ? query.axes[query.axes.size() - 3] : kNoAxis;
  if (!groups || batch_axis == kNoAxis) return 1;
  const Integers& length = groups->at(query.axes[query.axes.size() - 2]);
  const Integers& batch = groups->at(batch_axis);
  const bool follows = !length.empty() && !batch.empty() && batch.back() > length.front();
  return follows && view.atoms[batch.back()].constant() ? view.atoms[batch.back()] : 1;
}

class Match {
 public:
  // From the second contraction back to the first.
  bool find(const Site& site, size_t side) {
    Value* weights = site.node.inputs[side];
    if (weights->rank() < 2 || !find_mixing(site, side)) return false;
    size_t readers = 1;
    for (int step = 0; step < kMaxChain; ++step) {
      const Node* node = weights->producer;
      if (node == nullptr || !shapes_known(*node) ||
          data_readers(weights, site.uses).size() != std::exchange(readers, 1))
        return false;
      if (is_softmax_of_rows(node, site.domain)) {
        softmax_type_ = weights->type();
        return find_scores(site, node->inputs[0]) && find_heads();
      }
      if (Value* with_nan = weights_without_nan(weights)) {
        masks_.zeroes = true;
        readers = 2;
        weights = with_nan;
      } else if (passes_through(*node, site.domain)) {
        weights = node->inputs[0];
      } else {
        break;
      }
    }
    return false;
  }

  Value* operator()(Builder& build) const {
    const auto arrange_mask = [&](Value* mask, const Shape& scores) {
      return build.reshape(mask, mask_shape(*mask, scores).value());
    };
    const Attention attention{.query = arranged(build, query_),
                              .key = arranged(build, key_),
                              .value = arranged(build, value_),
                              .mask = masks_.emit(build, arrange_mask),
                              .scale = scale_,
                              .softmax_type = softmax_type_};
    Value* result =
        build.reshape(attention.emit(build), joined(result_.batch, {result_.length(), result_.size()}));
    Integers order = axes_between(0, result->rank());
    std::ranges::sort(order, {}, [&](int64_t axis) { return result_.axes[axis]; });
    return build.reshape(build.transpose(result, order), result_.value->shape());
  }

 private:
  bool find_mixing(const Site& site, size_t side) {
    const Node& node = site.node;
    const int rank = node.inputs[side]->rank();
    const Shape batch = batch_of(node.inputs[side]->shape());
    value_ = {node.inputs[1 - side], std::vector<int>(rank, kNoAxis), batch};
    result_ = {node.output(), std::vector<int>(rank, kNoAxis), batch};
    for (const Factor& factor : signature_of(node, site.domain)) {
      const int axis = factor.input(side);
      if ((factor.kind == Factor::Kind::kReduce) != (axis == rank - 1)) return false;
      if (axis == rank - 2 && factor.input(1 - side) != kNoAxis) return false;
      if (axis == kNoAxis && result_.axes.back() != kNoAxis) return false;
      if (axis != rank - 2)
        value_.axes[axis == kNoAxis ? rank - 1 : std::min(axis, rank - 2)] = factor.input(1 - side);
      if (axis != rank - 1) result_.axes[axis == kNoAxis ? rank - 1 : axis] = factor.output();
    }
    return value_.is_covered() && result_.is_covered() && std::ranges::count(result_.axes, kNoAxis) == 0;
  }

  bool find_scores(const Site& site, Value* scores) {
    for (int step = 0; step < kMaxChain && scores != nullptr; ++step) {
      const Node* node = scores->producer;
      if (node == nullptr || !shapes_known(*node) || data_readers(scores, site.uses).size() != 1)
        return false;
      if (has_trait(node, Operator::kContracts)) return find_comparing(*node, site.domain);
      scores = passes_through(*node, site.domain) ? node->inputs[0] : unscaled(*node);
      if (scores == nullptr && scale_ == 1) scores = masks_.take(*node);
    }
    return false;
  }

  // The operand of a multiplication by a constant, which goes into the scale.
  Value* unscaled(const Node& node) {
    const bool multiplies = arithmetic_of(&node) == Arithmetic::kMultiply;
    if (!multiplies && arithmetic_of(&node) != Arithmetic::kDivide) return nullptr;
    for (size_t side = multiplies ? 0 : 1; side < 2; ++side) {
      const std::optional<double> by = node.inputs[side]->fact.constant_scalar();
      if (!by || !(*by > 0) || std::isinf(*by) || node.inputs[1 - side]->shape() != node.output()->shape())
        continue;
      scale_ *= multiplies ? *by : 1 / *by;
      return node.inputs[1 - side];
    }
    return nullptr;
  }

  bool find_comparing(const Node& node, Domain& domain) {
    const Signature factors = signature_of(node, domain);
    const int rank = node.output()->rank();
    const auto keys =
        std::ranges::find(factors, rank - 1, [](const Factor& factor) { return factor.output(); });
    if (node.inputs.size() != 2 || keys == factors.end() || std::ssize(factors) != rank + 1) return false;
    const size_t key_side = keys->input(0) == kNoAxis ? 1 : 0;
    for (const auto& [operand, side, own] :
         {std::tuple(&query_, 1 - key_side, rank - 2), {&key_, key_side, rank - 1}}) {
      *operand = {node.inputs[side], std::vector<int>(rank, kNoAxis), batch_of(node.output()->shape())};
      for (const Factor& factor : factors) {
        const int axis = factor.output();
        if (axis < rank - 2 || axis == own)
          operand->axes[axis == kNoAxis ? rank - 1 : std::min(axis, rank - 2)] = factor.input(side);
      }
      if (!operand->is_covered()) return false;
      const Node* producer = operand->value->producer;
      Value* plain = producer != nullptr && shapes_known(*producer) ? unscaled(*producer) : nullptr;
      if (plain != nullptr) operand->value = plain;
    }
    return query_.size() == key_.size() && query_.value->type() == value_.value->type();
  }

  bool find_heads() {
    const std::vector<MaskReading::Operand> masks = masks_.operands();
    const Shape batch =
        !masks.empty() && masks.front().scores.size() > 3 ? batch_of(masks.front().scores) : query_.batch;
    heads_ = batch.size() > 1 && batch.back().constant() ? batch.back() : folded_heads(query_);
    const std::optional<Expr> rest = heads_ != 0 ? exact_div(product(query_.batch), heads_) : std::nullopt;
    batch_ = rest.value_or(0);
    return rest && product(value_.batch) == batch_ * heads_ &&
           std::ranges::all_of(
               masks, [&](const auto& mask) { return mask_shape(*mask.value, mask.scores).has_value(); });
  }

  // The mask's shape over batch, heads, queries and keys, if it can be broadcast that way as it is.
  std::optional<Shape> mask_shape(const Value& mask, const Shape& scores) const {
    const int rank = static_cast<int>(scores.size()) - 2;
    Shape padded = padded_to_rank(mask.shape(), rank + 2);
    const Shape matrix = dims_between(padded, rank, rank + 2);
    const Expr own = product(dims_between(padded, 0, rank));
    if (own == 1) return joined({1, 1}, matrix);
    if (own == batch_ * heads_) return joined({batch_, heads_}, matrix);
    if (rank == 2 && scores[1] == heads_) return padded;
    return std::nullopt;
  }

  // As [batch, heads, length, head size].
  Value* arranged(Builder& build, const HeadsOperand& operand) const {
    Integers order;
    Shape shape;
    for (const int axis : operand.axes) {
      if (axis != kNoAxis) order.push_back(axis);
      shape.push_back(axis == kNoAxis ? 1 : operand.value->shape()[axis]);
    }
    for (int axis = 0; axis < operand.value->rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.insert(order.begin(), axis);
    }
    Value* value = build.reshape(build.transpose(operand.value, order), shape);
    if (std::ranges::count(operand.axes, kNoAxis) > 0)
      value = build.expand(value, joined(operand.batch, {operand.length(), operand.size()}));
    return build.reshape(value, {batch_, heads_, operand.length(), operand.size()});
  }

  HeadsOperand query_, key_, value_, result_;
  MaskReading masks_;
  double scale_ = 1;
  DataType softmax_type_ = DataType::kUndefined;
  Expr batch_, heads_;
};

}  // namespace

Raising match_attention(const Site& site) {
  const Node& node = site.node;
  if (!has_trait(&node, Operator::kContracts) || node.inputs.size() != 2 || node.inputs[0] == node.inputs[1])
    return {};
  for (const size_t side : {0, 1}) {
    if (Match match; match.find(site, side)) return match;
  }
  return {};
}

}  // namespace onnxfit
