// Fused attention: the standard operator and ours.
#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ops/axes.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

constexpr size_t kMask = 3;
constexpr size_t kPastKey = 4;

// The shape of an operand of the standard operator, as [batch, heads, length, head size].
Shape by_heads(const Node& node, size_t input) {
  const Shape& shape = node.inputs[input]->shape();
  if (shape.size() == 4) return shape;
  const Expr heads =
      positive(node, "number of heads", node.get<int64_t>(input == 0 ? "q_num_heads" : "kv_num_heads"));
  return {shape.at(0), heads, shape.at(1), floor_div(shape.at(2), heads)};
}

Shape standard_scores(const Node& node) {
  const Shape query = by_heads(node, 0);
  const Expr past = node.input(kPastKey) != nullptr ? node.inputs[kPastKey]->shape().at(2) : 0;
  return {query[0], query[1], query[2], past + by_heads(node, 1)[2]};
}

void infer_standard(Infer& infer) {
  for (size_t input = 0; input < infer.node.inputs.size(); ++input) {
    if (input < kMask || infer.has(input)) infer.shape(input);
  }
  infer.shape(2);
  const Shape scores = standard_scores(infer.node);
  const Shape key = by_heads(infer.node, 1);
  const Expr size = by_heads(infer.node, 2)[3];
  infer.tie(scores[0], key[0]);
  for (const int axis : {0, 1, 2}) infer.tie(key[axis], by_heads(infer.node, 2)[axis]);
  if (infer.has(kMask) && infer.rank(kMask) > 0 &&
      infer.domain.declared_equal(infer.shape(kMask).back(), scores[3]))
    infer.tie(infer.shape(kMask).back(), scores[3]);
  infer.set(infer.rank(0) == 4 ? Shape{scores[0], scores[1], scores[2], size}
                               : Shape{scores[0], scores[2], scores[1] * size});
  infer.set({key[0], key[1], scores[3], key[3]}, 1);
  infer.set({key[0], key[1], scores[3], size}, 2);
  infer.set(scores, 3);
}

// Where batch, heads and queries are in Q, K, V and the result. The mask is broadcast to the scores.
struct Axes {
  int scores;
  std::vector<int> inputs;
  int output;
};

Signature attention_factors(const Node& node, const Shape& scores, const std::vector<Axes>& all,
                            Domain& domain) {
  Signature factors;
  for (const Axes& axes : all) {
    const Value* mask = node.input(kMask);
    const auto in_mask =
        mask == nullptr ? kNoAxis : broadcast_axis(mask->shape(), scores, axes.scores, domain);
    if (!in_mask) continue;
    factors.push_back(map_factor(axes.inputs, {axes.output}));
    factors.back().inputs.push_back(*in_mask);
  }
  return factors;
}

Signature standard_factors(const Node& node, Domain& domain) {
  // ONNX's shape inference goes wrong on tiles of these; see `retile_standard`.
  if (!is_simple(node, kPastKey) && (node.output()->rank() != 4 || node.output(3) != nullptr)) return {};
  const int queries = node.output()->rank() - 2;
  std::vector<Axes> axes = {{0, {0, 0, 0}, 0}};
  if (is_simple(node, kPastKey) && node.get<int64_t>("is_causal") == 0)
    axes.push_back({2, {queries, kNoAxis, kNoAxis}, queries});
  Signature factors = attention_factors(node, standard_scores(node), axes, domain);
  // Then only the batch is cut, which caches and lengths have too.
  for (Factor& factor : is_simple(node, kPastKey) ? std::span<Factor>() : std::span(factors)) {
    factor.inputs.resize(node.inputs.size(), 0);
    factor.outputs.resize(node.outputs.size(), 0);
  }
  return factors;
}

Value* input_by_heads(const Node& node, Builder& build, size_t input) {
  Value* value = node.inputs[input];
  const Shape dims = by_heads(node, input);
  return value->rank() == 4
             ? value
             : build.transpose(build.reshape(value, {dims[0], dims[2], dims[1], dims[3]}), {0, 2, 1, 3});
}

Value* repeat_heads(Builder& build, Value* value, Expr heads) {
  const Shape dims = value->shape();
  if (dims[1] == heads) return value;
  value = build.expand(build.unsqueeze(value, {2}),
                       {dims[0], dims[1], floor_div(heads, dims[1]), dims[2], dims[3]});
  return build.reshape(value, {dims[0], heads, dims[2], dims[3]});
}

// If it does not know the last size of a V of three axes, ONNX's shape inference takes it for 0.
Values retile_standard(Tile& tile) {
  if (tile.node.output()->rank() == 4) return tile.clone();
  Node split = tile.node;
  split.inputs = tile.inputs;
  Values inputs = tile.inputs;
  for (size_t i = 0; i < kMask; ++i) inputs[i] = input_by_heads(split, tile.build, i);
  split.attributes.erase("q_num_heads");
  split.attributes.erase("kv_num_heads");
  const Shape shape = joined(dims_between(inputs[0]->shape(), 0, 3), {inputs[2]->shape()[3]});
  Value* result = tile.build.shaped("Attention", inputs, split.attributes, shape);
  return {tile.build.reshape(tile.build.transpose(result, {0, 2, 1, 3}), tile.shapes[0])};
}

// In ONNX Runtime, the lowest finite number hides a key as -inf does: a row of nothing else gives zeros.
Value* with_lowest_hidden(Builder& build, Value* bias) {
  const DataType type = bias->type();
  if (type == DataType::kBfloat16) return bias;
  return build.once({bias}, "lowest hidden", [&] {
    Value* is_lowest = build.op("Equal", {bias, build.real(type, -largest_finite(type))});
    return Values{build.op("Where", {is_lowest, build.real(type, -INFINITY), bias})};
  })[0];
}

// With a cache, runtimes and versions of the standard align the causal mask differently, so that is left
// alone. So is a cap beside a mask, whose order has changed between versions, and a mask that is padded.
Values raise_standard(const Node& node, Builder& build) {
  if (!is_simple(node, kPastKey)) return {};
  const Shape shape = standard_scores(node);
  const auto head_size = by_heads(node, 0)[3].constant();
  Value* mask = node.input(kMask);
  const bool causal = node.get<int64_t>("is_causal") != 0;
  const float cap = node.get<float>("softcap");
  if (!head_size || (cap != 0 && (mask != nullptr || causal)) ||
      node.inputs[2]->type() != node.output()->type())
    return {};
  if (mask != nullptr &&
      (mask->rank() == 0 || mask->rank() > 4 || !build.domain().assume_equal(mask->shape().back(), shape[3])))
    return {};

  Attention attention{.query = input_by_heads(node, build, 0),
                      .key = repeat_heads(build, input_by_heads(node, build, 1), shape[1]),
                      .value = repeat_heads(build, input_by_heads(node, build, 2), shape[1]),
                      .mask = {.causal = causal, .zeroes = mask != nullptr},
                      .scale = node.get<float>("scale", static_cast<float>(default_scale(*head_size))),
                      .softcap = cap,
                      .softmax_type = static_cast<DataType>(node.get<int64_t>("softmax_precision")),
                      .origin = Attention::Origin::kStandard};
  if (mask != nullptr && mask->type() == DataType::kBool) {
    attention.mask.keep = of_rank_four(build, mask);
  } else if (mask != nullptr) {
    attention.mask.bias =
        of_rank_four(build, with_lowest_hidden(build, build.cast(mask, node.output()->type())));
  }
  return {merge_heads(node, build, attention.emit(build))};
}

Expr standard_work(const Node& node, Domain& /*domain*/) { return 2 * standard_scores(node)[3]; }

// A kernel adds one mask of numbers, to which it converts the others.
void add_mask(std::vector<Workspace>& all, const Node& node, const Shape& scores, const Value* mask) {
  const Shape leading = mask != nullptr ? dims_between(padded_to_rank(mask->shape(), 4), 0, 2) : Shape();
  all.push_back(
      {Workspace::Kind::kTemporary, {node.output()->type(), joined(leading, dims_between(scores, 2, 4))}});
}

std::vector<Workspace> standard_workspace(const Node& node) {
  const Shape scores = standard_scores(node);
  std::vector<Workspace> all = {{Workspace::Kind::kScores, {node.output()->type(), scores}}};
  const Value* mask = node.input(kMask);
  if (node.get<int64_t>("is_causal") != 0 || (mask != nullptr && mask->type() == DataType::kBool))
    add_mask(all, node, scores, mask != nullptr && mask->rank() <= 4 ? mask : nullptr);
  return all;
}

// In our operator each permutation swaps heads and length, or does not.
int length_axis(const Node& node, const char* permutation) {
  return node.get<Integers>(permutation, {0, 1, 2, 3}).at(1) == 2 ? 1 : 2;
}

}  // namespace

bool is_simple(const Node& node, size_t inputs) {
  const auto given = [](const Value* value) { return value != nullptr; };
  return std::ranges::none_of(node.inputs | std::views::drop(inputs), given) &&
         std::ranges::none_of(node.outputs | std::views::drop(1), given);
}

Value* of_rank_four(Builder& build, Value* mask) {
  return build.reshape(mask, padded_to_rank(mask->shape(), 4));
}

Value* merge_heads(const Node& node, Builder& build, Value* result) {
  return node.output()->rank() == 4
             ? result
             : build.reshape(build.transpose(result, {0, 2, 1, 3}), node.output()->shape());
}

double default_scale(int64_t head_size) { return 1 / std::sqrt(static_cast<double>(head_size)); }

Magnitude of_fused_attention(const Estimate& estimate) {
  const auto operand = [&](size_t input) {
    return estimate[estimate.node.input(input) != nullptr ? input : 0];
  };
  constexpr double kLargestHead = 256;
  const double scores = operand(0).typical * operand(1).typical * std::sqrt(kLargestHead);
  return Magnitude::about(operand(2).typical, std::max(operand(2).reach, scores));
}

Shape own_attention_scores(const Node& node) {
  const Shape& query = node.inputs[0]->shape();
  const int length = length_axis(node, "q_perm");
  return {query.at(0), query.at(3 - length), query.at(length),
          node.inputs[1]->shape().at(length_axis(node, "k_perm"))};
}

namespace {

void infer_own(Infer& infer) {
  infer.shape(0, 4);
  infer.shape(1, 4);
  Shape shape = own_attention_scores(infer.node);
  shape[3] = infer.shape(2, 4)[3];
  for (const size_t input : {1, 2}) infer.tie(shape[0], infer.shape(input)[0]);
  if (length_axis(infer.node, "y_perm") == 1) std::swap(shape[1], shape[2]);
  infer.set(shape);
}

Signature own_factors(const Node& node, Domain& domain) {
  std::vector<Axes> axes = {{0, {0, 0, 0}, 0}};
  if (node.get<int64_t>("causal") == 0) {
    axes.push_back({2, {length_axis(node, "q_perm"), kNoAxis, kNoAxis}, length_axis(node, "y_perm")});
  }
  return attention_factors(node, own_attention_scores(node), axes, domain);
}

Expr own_work(const Node& node, Domain& /*domain*/) { return 2 * own_attention_scores(node)[3]; }

}  // namespace

void register_attention(Registry& registry) {
  registry.add({"Attention(7->4) is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap "
                "softmax_precision"},
               {.infer = infer_standard,
                .signature = standard_factors,
                .retile = retile_standard,
                .work = standard_work,
                .workspace = standard_workspace,
                .raise = raise_standard,
                .magnitude = of_fused_attention,
                .sensitivity = sensitive<Sensitivity::kLogits, kMask>});

  const std::string own = " causal k_perm plugin_namespace plugin_version q_perm scale type v_perm y_perm";
  registry.add(
      {"OnnxfitAttention(3)" + own, "OnnxfitBiasedAttention(4)" + own, "OnnxfitMaskedAttention(4)" + own},
      {.infer = infer_own, .signature = own_factors, .work = own_work}, kOnnxfitDomain);
}

}  // namespace onnxfit
