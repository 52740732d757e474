// ONNX Runtime's MultiHeadAttention, and its operators that project their operand first and open into that
// one.
#include <algorithm>
#include <cmath>

#include "ops/attention.h"
#include "ops/axes.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// The operands of MultiHeadAttention.
struct Mha {
  enum : size_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kPadding,
    kScoresBias,
    kPastKey,
    kPastValue,
    kSharedLength,
    kBeams
  };
};

// Below this, a hidden key and a later one would not be told apart as they are in the kernel.
constexpr float kLowestFilter = -1e30F;

int64_t heads_of(const Node& node) {
  return positive(node, "number of heads", node.get<int64_t>("num_heads"));
}
bool is_causal(const Node& node) { return node.get<int64_t>("unidirectional") != 0; }

Expr cached_length(const Value* cache) {
  return cache != nullptr && cache->rank() > 3 ? cache->shape()[cache->rank() - 2] : 0;
}

// A padding mask has a row or a length for each entry of the batch, or else several lists of positions in one
// vector, which cannot be cut.
bool follows_batch(const Value* padding, Expr batch) {
  return padding == nullptr || (padding->rank() > 0 && padding->rank() < 4 && padding->shape()[0] == batch);
}

// What the kernels require of their masks.
void tie_masks(const Infer& infer, const Shape& scores, size_t padding, size_t bias) {
  const Shape mask = infer.has(padding) ? infer.shape(padding) : Shape();
  if (mask.size() == 1) infer.tie_namesakes(scores[0], mask[0]);
  if (mask.size() > 1 && mask[0] != 1) infer.tie(scores[0], mask[0]);
  if (mask.size() == 3) infer.tie(scores[2], mask[1]);
  if (infer.has(bias) && infer.rank(bias) == 4) {
    infer.broadcast(scores[0], infer.shape(bias)[0]);
    infer.tie(scores[2], infer.shape(bias)[2]);
  }
}

std::optional<int> bias_axis(const Value* bias, const Shape& scores, int axis, Domain& domain) {
  if (bias == nullptr) return kNoAxis;
  return bias->rank() == 4 ? broadcast_axis(bias->shape(), scores, axis, domain) : std::nullopt;
}

// The scores, copies of tensors with their heads first, and a mask of numbers for each entry of the batch.
std::vector<Workspace> workspace_with(const Node& node, const Shape& scores, const Values& copied,
                                      const Value* padding, Workspace::Kind kind = Workspace::Kind::kScores) {
  std::vector<Workspace> all;
  for (const Value* value : copied) {
    if (value != nullptr) all.push_back({Workspace::Kind::kTemporary, value->fact});
  }
  all.push_back({kind, {node.output()->type(), scores}});
  if (padding != nullptr || is_causal(node))
    all.push_back(
        {Workspace::Kind::kTemporary, {node.output()->type(), Shape{scores[0], scores[2], scores[3]}}});
  return all;
}

Shape multi_head_scores(const Node& node) {
  const Shape& query = node.inputs[Mha::kQuery]->shape();
  const Value* key = node.input(Mha::kKey) != nullptr ? node.inputs[Mha::kKey] : node.inputs[Mha::kQuery];
  // A cache that is shared with the result already has space for the new keys.
  const Expr added =
      node.input(Mha::kSharedLength) != nullptr ? 0 : key->shape().at(key->rank() == 4 ? 2 : 1);
  return {query.at(0), heads_of(node), query.at(1), cached_length(node.input(Mha::kPastKey)) + added};
}

void infer_multi_head(Infer& infer) {
  const Shape& query = infer.shape(Mha::kQuery, 3);
  const Expr width = query.size() == 5 ? query[2] * query[4] : query[2];
  const Shape value = infer.has(Mha::kValue) ? infer.shape(Mha::kValue, 3) : Shape{query[0], query[1], width};
  const Expr value_width = value.size() == 3 ? value[2] : value[1] * value[3];
  infer.set({query[0], query[1], value_width});
  for (const size_t input : {Mha::kKey, Mha::kValue, Mha::kPastKey, Mha::kPastValue}) {
    if (infer.has(input)) infer.tie(query[0], infer.shape(input, 3)[0]);
  }
  const Shape scores = multi_head_scores(infer.node);
  infer.set({scores[0], scores[1], scores[3], floor_div(width, scores[1])}, 1);
  infer.set({scores[0], scores[1], scores[3], floor_div(value_width, scores[1])}, 2);
  infer.set(scores, 3);
  tie_masks(infer, scores, Mha::kPadding, Mha::kScoresBias);
}

Signature multi_head_factors(const Node& node, Domain& domain) {
  if (node.input(Mha::kSharedLength) != nullptr || node.input(Mha::kBeams) != nullptr) return {};
  const Shape scores = multi_head_scores(node);
  const Value* padding = node.input(Mha::kPadding);
  Signature factors;
  if (const auto own = bias_axis(node.input(Mha::kScoresBias), scores, 0, domain);
      own && follows_batch(padding, scores[0]))
    factors.push_back(map_factor({0, 0, 0, kNoAxis, 0, *own, 0, 0}, {0, 0, 0, 0}));
  if (is_causal(node) || !is_simple(node, Mha::kPastKey) || node.inputs[Mha::kQuery]->rank() != 3 ||
      !follows_batch(padding, scores[0]))
    return factors;
  const bool has_rows = padding != nullptr && padding->rank() == 3;
  if (const auto own = bias_axis(node.input(Mha::kScoresBias), scores, 2, domain);
      own && (!has_rows || padding->shape()[1] == scores[2]))
    factors.push_back(map_factor({1, kNoAxis, kNoAxis, kNoAxis, has_rows ? 1 : kNoAxis, *own}, {1}));
  return factors;
}

std::vector<Workspace> multi_head_workspace(const Node& node) {
  const Shape scores = multi_head_scores(node);
  Values copied = {node.inputs[Mha::kQuery], node.input(Mha::kKey), node.input(Mha::kValue)};
  const bool has_heads_first = copied[Mha::kKey] != nullptr && copied[Mha::kKey]->rank() == 4;
  if (has_heads_first) copied.resize(1);
  if (is_simple(node, Mha::kPadding) && !is_causal(node) && !has_heads_first)
    return workspace_with(node, scores, copied, nullptr, Workspace::Kind::kUnmaskedScores);
  copied.push_back(node.output());
  return workspace_with(node, scores, copied, node.input(Mha::kPadding));
}

bool has_three_plain_operands(const Node& node) {
  return std::ranges::all_of(std::array{Mha::kQuery, Mha::kKey, Mha::kValue}, [&](size_t input) {
    return node.input(input) != nullptr && node.inputs[input]->rank() == 3;
  });
}

// The query, the key and the value, each with its part of the bias.
Values with_bias(const Node& node, Builder& build) {
  Values operands(node.inputs.begin(), node.inputs.begin() + 3);
  if (node.input(Mha::kBias) == nullptr) return operands;
  for (Expr start; Value * &operand : operands) {
    const Expr width = operand->shape()[2];
    operand = build.shaped("Add", {operand, build.slice(node.inputs[Mha::kBias], 0, start, width)}, {},
                           operand->shape());
    start = start + width;
  }
  return operands;
}

Value* heads_first(Builder& build, Value* value, int64_t heads) {
  const Shape shape = value->shape();
  return build.transpose(build.reshape(value, {shape[0], shape[1], heads, floor_div(shape[2], heads)}),
                         {0, 2, 1, 3});
}

// Padding masks and caches are left alone: what a hidden key gives depends on the provider.
Values raise_multi_head(const Node& node, Builder& build) {
  if (!is_simple(node, Mha::kPastKey) || node.input(Mha::kPadding) != nullptr ||
      !has_three_plain_operands(node))
    return {};
  const int64_t heads = heads_of(node);
  const auto head_size = floor_div(node.inputs[Mha::kQuery]->shape()[2], heads).constant();
  Value* scores_bias = node.input(Mha::kScoresBias);
  if (!head_size ||
      (is_causal(node) && (node.inputs[Mha::kQuery]->shape()[1] != node.inputs[Mha::kKey]->shape()[1] ||
                           scores_bias != nullptr)))
    return {};

  const Values operands = with_bias(node, build);
  const float scale = node.get<float>("scale");
  const Attention attention{
      .query = heads_first(build, operands[Mha::kQuery], heads),
      .key = heads_first(build, operands[Mha::kKey], heads),
      .value = heads_first(build, operands[Mha::kValue], heads),
      .mask = {.bias = scores_bias != nullptr ? of_rank_four(build, scores_bias) : nullptr,
               .causal = is_causal(node)},
      .scale = scale != 0 ? scale : default_scale(*head_size),
      .origin = Attention::Origin::kMultiHeadAttention};
  return {merge_heads(node, build, attention.emit(build))};
}

// Whether `for_any_queries` applies. With more keys than queries, providers align the causal mask
// differently. What a causal row sees once its bias hides every key cannot be said in 16 bits.
bool can_free_queries(const Node& node, const Value* bias) {
  return (bias == nullptr || (bias->rank() == 4 && (!is_causal(node) || bias->type() == DataType::kFloat))) &&
         (!is_causal(node) || node.get<float>("mask_filter_value") > kLowestFilter);
}

// A MultiHeadAttention whose queries are independent: the caches are joined before it, and a causal mask is
// part of its bias. `node` need not be in the graph. Gives the result and the two caches.
Values for_any_queries(Node node, Builder& build, bool has_caches) {
  const Shape scores = multi_head_scores(node);
  const Expr past = cached_length(node.input(Mha::kPastKey));
  Values results(3);
  node.inputs.resize(Mha::kSharedLength);
  if (has_caches) {
    std::ranges::copy(with_bias(node, build), node.inputs.begin());
    node.inputs[Mha::kBias] = nullptr;
    for (const size_t input : {Mha::kKey, Mha::kValue}) {
      Value* cache = heads_first(build, node.inputs[input], heads_of(node));
      if (Value* before = node.inputs[input - Mha::kKey + Mha::kPastKey])
        cache = build.concat({before, cache}, 2, scores[3]);
      node.inputs[input] = results[input] = build.define_early(node.output(input), cache);
    }
  }
  if (is_causal(node)) {
    const DataType type = node.inputs[Mha::kQuery]->type();
    Value* rows = build.unsqueeze(build.range(past, scores[2]), {0, 1, 3});
    Value* later = build.op("Greater", {build.range(0, scores[3]), rows});
    Value*& bias = node.inputs[Mha::kScoresBias];
    const Shape leading = bias != nullptr ? dims_between(bias->shape(), 0, 2) : Shape{1, 1};
    // A CPU's kernel adds the lowest float32, so a row that the bias hides with that sees later keys too.
    Value* hidden = bias != nullptr ? build.shaped("Add", {bias, build.real(type, -largest_finite(type))}, {},
                                                   bias->shape())
                                    : build.real(type, -INFINITY);
    bias = build.op("Where", {later, hidden, bias != nullptr ? bias : build.real(type, 0)});
    bias->fact.shape = joined(leading, dims_between(scores, 2, 4));
  }
  node.attributes.erase("unidirectional");
  node.inputs.resize(Mha::kPastKey);
  while (node.inputs.back() == nullptr) node.inputs.pop_back();
  results[0] = build.multiple("MultiHeadAttention", node.inputs, node.attributes, 1, kMicrosoftDomain)[0];
  return results;
}

Values open_multi_head(const Node& node, Builder& build) {
  const bool has_caches = !is_simple(node, Mha::kPastKey);
  const bool is_masked_twice = is_causal(node) && !is_simple(node, Mha::kPadding);
  if ((!has_caches && !is_masked_twice) || !has_three_plain_operands(node) || node.output(3) != nullptr ||
      node.input(Mha::kSharedLength) != nullptr || node.input(Mha::kBeams) != nullptr ||
      (node.input(Mha::kPastKey) == nullptr) != (node.input(Mha::kPastValue) == nullptr) ||
      !follows_batch(node.input(Mha::kPadding), node.output()->shape()[0]) ||
      !can_free_queries(node, node.input(Mha::kScoresBias)) ||
      (is_causal(node) && node.inputs[Mha::kQuery]->shape()[1] != node.inputs[Mha::kKey]->shape()[1]))
    return {};
  return for_any_queries(node, build, has_caches);
}

// Where Attention and QAttention have their operands. The first three are the data, the weights and the bias.
struct Places {
  size_t padding, past, scores_bias;
};

bool is_quantized(const Node& node) { return node.op == "QAttention"; }
Places places_of(const Node& node) { return is_quantized(node) ? Places{5, 8, SIZE_MAX} : Places{3, 4, 5}; }
bool shares_cache(const Node& node) { return node.get<int64_t>("past_present_share_buffer") != 0; }

// Of the query, the key and the value.
Shape projected_widths(const Node& node) {
  const auto given = node.get<Integers>("qkv_hidden_sizes");
  return given.empty() ? Shape(3, floor_div(node.inputs[1]->shape().at(1), 3))
                       : Shape{given.at(0), given.at(1), given.at(2)};
}

Shape projecting_scores(const Node& node) {
  const Shape& data = node.inputs[0]->shape();
  return {data.at(0), heads_of(node), data.at(1),
          cached_length(node.input(places_of(node).past)) + (shares_cache(node) ? 0 : data[1])};
}

void infer_projecting(Infer& infer) {
  const Node& node = infer.node;
  const Places places = places_of(node);
  for (const size_t output : {0, 1}) infer.set_type(infer.fact(is_quantized(node) ? 2 : 0).type, output);
  const Shape& data = infer.shape(0, 3);
  infer.shape(1, 2);
  const Shape widths = projected_widths(node);
  infer.set({data[0], data[1], widths[2]});
  if (infer.has(places.past)) infer.tie(data[0], infer.shape(places.past, 5)[1]);
  const Shape scores = projecting_scores(node);
  infer.set({2, scores[0], scores[1], scores[3], floor_div(widths[1], scores[1])}, 1);
  tie_masks(infer, scores, places.padding, places.scores_bias);
}

Signature projecting_factors(const Node& node, Domain& domain) {
  const Places places = places_of(node);
  const Shape scores = projecting_scores(node);
  const auto in_bias = bias_axis(node.input(places.scores_bias), scores, 0, domain);
  if (!in_bias || shares_cache(node) || !follows_batch(node.input(places.padding), scores[0])) return {};
  Factor batch = map_factor({0}, {0, 1});
  for (size_t i = 1; i < node.inputs.size(); ++i)
    batch.inputs.push_back(i == places.padding       ? 0
                           : i == places.past        ? 1
                           : i == places.scores_bias ? *in_bias
                                                     : kNoAxis);
  return {batch};
}

Expr projecting_work(const Node& node, Domain& /*domain*/) {
  return 3 * node.inputs[0]->shape()[2] + 2 * projecting_scores(node)[3];
}

std::vector<Workspace> projecting_workspace(const Node& node) {
  const Shape& data = node.inputs[0]->shape();
  Value projected{.fact = {node.output()->type(), Shape{data[0], data[1], node.inputs[1]->shape()[1]}}};
  return workspace_with(node, projecting_scores(node), {&projected, node.output()},
                        node.input(places_of(node).padding));
}

// These columns of the data's product with the weights.
Value* projected(const Node& node, Builder& build, Expr start, Expr width) {
  const auto columns = [&](size_t input) {
    Value* value = node.input(input);
    return value == nullptr || product(value->shape()) == 1
               ? value
               : build.slice(value, value->rank() - 1, start, width);
  };
  if (!is_quantized(node)) return build.op("MatMul", {node.inputs[0], columns(1)});
  const Values inputs = {node.inputs[0], columns(1), node.input(3), columns(4),
                         node.input(6),  columns(7), columns(2)};
  return build.multiple("MatMulIntegerToFloat", inputs, {}, 1, kMicrosoftDomain)[0];
}

Values open_projecting(const Node& node, Builder& build) {
  const Places places = places_of(node);
  if (shares_cache(node) || node.get<int64_t>("do_rotary") != 0 ||
      !can_free_queries(node, node.input(places.scores_bias)) ||
      !follows_batch(node.input(places.padding), node.output()->shape()[0]) ||
      (is_quantized(node) && node.input(3) == nullptr))
    return {};
  Node attention{.op = "MultiHeadAttention", .domain = kMicrosoftDomain};
  for (const char* name : {"mask_filter_value", "num_heads", "scale", "unidirectional"}) {
    if (const auto found = node.attributes.find(name); found != node.attributes.end())
      attention.attributes.insert(*found);
  }
  for (Expr start; const Expr width : projected_widths(node)) {
    attention.inputs.push_back(projected(node, build, start, width));
    start = start + width;
  }
  attention.inputs.insert(attention.inputs.end(),
                          {is_quantized(node) ? nullptr : node.input(2), node.input(places.padding),
                           node.input(places.scores_bias)});
  Value* past = node.input(places.past);
  for (int half = 0; half < 2 && past != nullptr; ++half)
    attention.inputs.push_back(build.squeeze(build.slice(past, 0, half, 1), {0}));
  const Values results = for_any_queries(attention, build, past != nullptr || node.output(1) != nullptr);
  if (node.output(1) == nullptr) return {results[0]};
  return {results[0],
          build.concat({build.unsqueeze(results[1], {0}), build.unsqueeze(results[2], {0})}, 0, 2)};
}

Magnitude of_projecting(const Estimate& estimate) {
  const Magnitude sum = sum_of_products(
      estimate[0], estimate[1], estimate.count(estimate.node.inputs[1]->fact.shape.value_or(Shape{1}).at(0)));
  return Magnitude::about(sum.typical, sum.reach);
}

}  // namespace

void register_multi_head_attention(Registry& registry) {
  constexpr auto kLogits = sensitive<Sensitivity::kLogits, Mha::kScoresBias>;
  registry.add({"MultiHeadAttention(10->4) mask_filter_value num_heads scale unidirectional"},
               {.infer = infer_multi_head,
                .signature = multi_head_factors,
                .traits = Operator::kTakesFp16,
                .work = [](const Node& node, Domain&) { return 2 * multi_head_scores(node)[3]; },
                .workspace = multi_head_workspace,
                .raise = raise_multi_head,
                .open = open_multi_head,
                .magnitude = of_fused_attention,
                .sensitivity = kLogits},
               kMicrosoftDomain);
  const std::string shared =
      " do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional";
  Operator projecting = {.infer = infer_projecting,
                         .signature = projecting_factors,
                         .work = projecting_work,
                         .workspace = projecting_workspace,
                         .open = open_projecting};
  registry.add({"QAttention(9->2)" + shared}, projecting, kMicrosoftDomain);
  projecting.traits = Operator::kTakesFp16;
  projecting.magnitude = of_projecting;
  projecting.sensitivity = kLogits;
  registry.add({"Attention(7->2) qkv_hidden_sizes rotary_embedding_dim" + shared}, projecting,
               kMicrosoftDomain);
}

}  // namespace onnxfit
