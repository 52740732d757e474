// Fused attention: the standard operator, ONNX Runtime's and ours.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/folds.h"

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

bool is_simple(const Node& node, size_t inputs) {
  const auto given = [](const Value* value) { return value != nullptr; };
  return std::none_of(
             node.inputs.begin() + std::min<int64_t>(static_cast<int64_t>(inputs), std::ssize(node.inputs)),
             node.inputs.end(), given) &&
         std::none_of(node.outputs.begin() + 1, node.outputs.end(), given);
}

Signature standard_factors(const Node& node, Domain& domain) {
  if (!is_simple(node, kPastKey)) return {};
  const int queries = node.output()->rank() - 2;
  std::vector<Axes> axes = {{0, {0, 0, 0}, 0}};
  if (node.get<int64_t>("is_causal") == 0) axes.push_back({2, {queries, kNoAxis, kNoAxis}, queries});
  return attention_factors(node, standard_scores(node), axes, domain);
}

Value* heads_first(const Node& node, Builder& build, size_t input) {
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

// With a cache, runtimes and versions of the standard align the causal mask differently, so that is left
// alone.
Values decompose_standard(const Node& node, Builder& build) {
  if (!shapes_known(node) || !is_simple(node, kPastKey)) return {};
  const Shape shape = standard_scores(node);
  const auto head_size = by_heads(node, 0)[3].constant();
  Value* mask = node.input(kMask);
  if (!head_size || (mask != nullptr && (mask->rank() == 0 || mask->shape().back() != shape[3]))) return {};
  const DataType type = node.output()->type();
  const auto real = [&](double value) { return build.real(type, value); };
  const double scale =
      node.get<float>("scale", static_cast<float>(1 / std::sqrt(static_cast<double>(*head_size))));
  Value* query = build.op("Mul", {heads_first(node, build, 0), real(scale)});
  Value* key = repeat_heads(build, heads_first(node, build, 1), shape[1]);
  Value* scores = build.op("MatMul", {query, build.transpose(key, {0, 1, 3, 2})});
  if (const auto cap = node.get<float>("softcap"); cap != 0) {
    // Whether the cap comes before or after the mask has changed between versions of the standard.
    if (mask != nullptr || node.get<int64_t>("is_causal") != 0) return {};
    scores = build.op("Mul", {build.op("Tanh", {build.op("Div", {scores, real(cap)})}), real(cap)});
  }
  Value* hidden = real(-std::numeric_limits<double>::infinity());
  if (mask != nullptr) {
    scores = mask->type() == DataType::kBool ? build.op("Where", {mask, scores, hidden})
                                             : build.op("Add", {scores, build.cast(mask, type)});
  }
  if (node.get<int64_t>("is_causal") != 0) {
    Value* later =
        build.op("Greater", {build.range(0, shape[3]), build.unsqueeze(build.range(0, shape[2]), {1})});
    scores = build.op("Where", {later, hidden, scores});
  }
  const auto precision =
      static_cast<DataType>(node.get<int64_t>("softmax_precision", static_cast<int64_t>(type)));
  Value* weights =
      build.cast(build.op("Softmax", {build.cast(scores, precision)}, {{"axis", int64_t{3}}}), type);
  // A query that sees no key gives zeros.
  if (mask != nullptr) weights = build.op("Where", {build.op("IsNaN", {weights}), real(0), weights});
  Value* result = build.op("MatMul", {weights, repeat_heads(build, heads_first(node, build, 2), shape[1])});
  if (node.output()->rank() == 4) return {result};
  return {build.reshape(build.transpose(result, {0, 2, 1, 3}), node.output()->shape())};
}

Expr standard_work(const Node& node, Domain& /*domain*/) { return 2 * standard_scores(node)[3]; }

void infer_multi_head(Infer& infer) {
  const Shape& query = infer.shape(0, 3);
  if (query.size() == 5) return infer.set({query[0], query[1], query[2] * query[4]});
  if (!infer.has(2)) return infer.set(query);
  const Shape& value = infer.shape(2, 3);
  infer.set({query[0], query[1], value.size() == 3 ? value[2] : value[1] * value[3]});
}

Signature multi_head_factors(const Node& node, Domain& /*domain*/) {
  if (!is_simple(node, 3) || node.input(2) == nullptr || node.inputs[0]->rank() != 3) return {};
  Signature factors = {map_factor({0, 0, 0}, {0})};
  if (node.get<int64_t>("unidirectional") == 0) factors.push_back(map_factor({1}, {1}));
  return factors;
}

Expr multi_head_work(const Node& node, Domain& /*domain*/) {
  const Value* key = node.input(1) != nullptr ? node.inputs[1] : node.inputs[0];
  return 2 * key->shape().at(key->rank() == 4 ? 2 : 1);
}

void infer_projecting(Infer& infer) {
  const Shape& data = infer.shape(0, 3);
  const auto sizes = infer.node.get<Integers>("qkv_hidden_sizes");
  infer.set({data[0], data[1], sizes.empty() ? floor_div(infer.shape(1, 2)[1], 3) : Expr(sizes.at(2))});
}

void infer_grouped(Infer& infer) {
  Shape shape = infer.shape(0, 3);
  const Expr heads = positive(infer.node, "number of heads", infer.node.get<int64_t>("num_heads"));
  const Expr shared = positive(infer.node, "number of key heads", infer.node.get<int64_t>("kv_num_heads"));
  if (!infer.has(1)) shape[2] = floor_div(shape[2], heads + 2 * shared) * heads;
  infer.set(shape);
}

// In our operator each permutation swaps heads and length, or does not.
int length_axis(const Node& node, const char* permutation) {
  return node.get<Integers>(permutation, {0, 1, 2, 3}).at(1) == 2 ? 1 : 2;
}

}  // namespace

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
  registry.add({"Attention"}, {.infer = infer_standard,
                               .signature = standard_factors,
                               .work = standard_work,
                               .hidden = standard_scores,
                               .decompose = decompose_standard});
  registry.add({"MultiHeadAttention"},
               {.infer = infer_multi_head, .signature = multi_head_factors, .work = multi_head_work},
               kMicrosoftDomain);
  registry.add({"Attention"}, {infer_projecting}, kMicrosoftDomain);
  registry.add({"GroupQueryAttention"}, {infer_grouped}, kMicrosoftDomain);
  for (const char* domain : {"", kMicrosoftDomain})
    registry.add({"RotaryEmbedding"}, {infer_same_shape}, domain);
  registry.add({"OnnxfitAttention", "OnnxfitBiasedAttention", "OnnxfitMaskedAttention"},
               {.infer = infer_own, .signature = own_factors, .work = own_work}, kOnnxfitDomain);
}

}  // namespace onnxfit
