// ONNX Runtime's GroupQueryAttention. A long prompt is cut as a server would feed it: each tile is the node
// itself on the next tokens, with the cache that the tile before left. So no tile reads a key that it cannot
// see.
#include <algorithm>

#include "ops/attention.h"

namespace onnxfit {
namespace {

struct Gqa {
  enum : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLast,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale
  };
};
constexpr size_t kScores = 3;  // the result

int64_t heads_named(const Node& node, const char* name) {
  return positive(node, name, node.get<int64_t>(name));
}

Expr head_size(const Node& node) {
  const Expr packed = node.input(Gqa::kKey) == nullptr ? 2 * heads_named(node, "kv_num_heads") : 0;
  return floor_div(node.inputs[Gqa::kQuery]->shape().at(2), packed + heads_named(node, "num_heads"));
}

std::optional<Expr> total_length(const Node& node) {
  const Shape total = node.input(Gqa::kTotal) != nullptr
                          ? node.inputs[Gqa::kTotal]->fact.integers().value_or(Shape())
                          : Shape();
  return total.size() == 1 ? std::optional(total[0]) : std::nullopt;
}

Expr past_length(const Node& node) {
  return node.input(Gqa::kPastKey) != nullptr ? node.inputs[Gqa::kPastKey]->shape().at(2) : 0;
}

// A cache may be a buffer that already has space for the new keys.
Expr cache_length(const Node& node) {
  if (node.output(1) != nullptr && node.output(1)->fact.shape) return node.output(1)->shape().at(2);
  return maximum(past_length(node),
                 total_length(node).value_or(past_length(node) + node.inputs[Gqa::kQuery]->shape()[1]));
}

void infer_grouped(Infer& infer) {
  const Node& node = infer.node;
  const Shape& query = infer.shape(Gqa::kQuery, 3);
  const Expr heads = heads_named(node, "num_heads");
  infer.set({query[0], query[1], head_size(node) * heads});
  for (const size_t input : {Gqa::kKey, Gqa::kValue, Gqa::kPastKey, Gqa::kPastValue}) {
    if (infer.has(input)) infer.tie(query[0], infer.shape(input, input < Gqa::kPastKey ? 3 : 4)[0]);
  }
  for (const size_t input : {Gqa::kKey, Gqa::kValue}) {
    if (infer.has(input)) infer.tie_namesakes(query[1], infer.shape(input)[1]);
  }
  if (infer.has(Gqa::kPastKey) && infer.has(Gqa::kPastValue))
    infer.tie(past_length(node), infer.shape(Gqa::kPastValue)[2]);
  if (infer.rank(Gqa::kLast) > 0) infer.tie_namesakes(query[0], infer.shape(Gqa::kLast)[0]);

  const std::optional<Expr> total = total_length(node);
  const Expr length = total ? cache_length(node) : infer.runtime_size(2, cache_length(node), 1);
  for (const size_t output : {1, 2}) {
    const size_t past = Gqa::kPastKey + output - 1;
    // A quantised cache has its own type, and may pack two numbers in one.
    if (infer.has(past)) infer.set_type(infer.fact(past).type, output);
    infer.set({query[0], heads_named(node, "kv_num_heads"), length,
               infer.has(past) ? infer.shape(past)[3] : head_size(node)},
              output);
  }
  if (total) infer.set({query[0], heads, query[1], *total}, kScores);
}

Shape scores_shape(const Node& node) {
  const Shape& query = node.inputs[Gqa::kQuery]->shape();
  return {query[0], heads_named(node, "num_heads"), query[1], cache_length(node)};
}

// The first tile would read positions and a quantised cache in another way than the later ones.
bool takes_prompt_in_parts(const Node& node) {
  const auto is_absent = [&](size_t input) { return node.input(input) == nullptr; };
  const auto has_the_tokens = [&](size_t input) {
    return is_absent(input) || node.inputs[input]->shape()[1] == node.inputs[Gqa::kQuery]->shape()[1];
  };
  return std::ranges::all_of(std::array{Gqa::kPositions, Gqa::kBias, Gqa::kKeyScale, Gqa::kValueScale},
                             is_absent) &&
         has_the_tokens(Gqa::kKey) && has_the_tokens(Gqa::kValue) &&
         is_absent(Gqa::kPastKey) == is_absent(Gqa::kPastValue) && node.output(kScores) == nullptr &&
         node.get<int64_t>("causal", 1) != 0 && total_length(node);
}

Signature grouped_factors(const Node& node, Domain& domain) {
  const Shape scores = scores_shape(node);
  Signature factors;
  // The kernels take several tokens after a cache only from one text. A single token is set apart by `open`.
  if (takes_prompt_in_parts(node) && domain.assume_equal(scores[0], 1) && domain.assume_at_most(2, scores[2]))
    factors.push_back(carrying_factor({1, 1, 1}, 1));
  const auto has_the_batch = [&](size_t input) {
    const Value* value = node.input(input);
    return value == nullptr || (value->rank() > 0 && value->shape()[0] == scores[0]);
  };
  const Value* bias = node.input(Gqa::kBias);
  const auto in_bias = bias == nullptr ? kNoAxis : broadcast_axis(bias->shape(), scores, 0, domain);
  // A prompt's first position stands for all.
  if (in_bias && has_the_batch(Gqa::kLast) && node.input(Gqa::kPositions) == nullptr &&
      node.input(Gqa::kKeyScale) == nullptr)
    factors.push_back(
        map_factor({0, 0, 0, 0, 0, 0, kNoAxis, kNoAxis, kNoAxis, kNoAxis, *in_bias}, {0, 0, 0, 0}));
  return factors;
}

// The caches at their final length, which every tile then keeps.
Values first_caches(const Node& node, Builder& build) {
  const Expr length = cache_length(node);
  Value* space = build.expand(build.real(node.output()->type(), 0),
                              {node.output()->shape()[0], heads_named(node, "kv_num_heads"),
                               length - past_length(node), head_size(node)});
  if (node.input(Gqa::kPastKey) == nullptr) return {space, space};
  const auto with_space = [&](size_t past) {
    return build.restate(build.concat({node.inputs[past], space}, 2, length));
  };
  return {with_space(Gqa::kPastKey), with_space(Gqa::kPastValue)};
}

// The node on other operands, with both caches as results.
Values attend(const Node& node, Builder& build, const Values& inputs) {
  return build.multiple(node.op, inputs, node.attributes, 3, kMicrosoftDomain);
}

// An If whose branches give what `attend` does, for this many tokens.
Values attend_either_way(const Node& node, Builder& build, Value* condition, Expr tokens,
                         const std::function<Values(Builder&, bool)>& make) {
  const Shape& whole = node.output()->shape();
  const Fact cache{node.output()->type(),
                   Shape{whole[0], heads_named(node, "kv_num_heads"), cache_length(node), head_size(node)}};
  Attributes branches;
  for (const bool holds : {true, false}) {
    const char* name = holds ? "then_branch" : "else_branch";
    Graph& graph = *build.model().new_graph(name);
    Builder branch(build, graph);
    graph.outputs = make(branch, holds);
    graph.outputs[1]->fact = graph.outputs[2]->fact = cache;
    branches[name] = &graph;
  }
  Values results = build.multiple("If", {condition}, branches, 3);
  results[0]->fact = {cache.type, Shape{whole[0], tokens, whole[2]}};
  results[0] = build.restate(results[0]);
  results[1]->fact = results[2]->fact = cache;
  return results;
}

// A step of decoding gets a node of its own, so that it pays neither for a Loop nor for copies of its caches.
Values open_grouped(const Node& node, Builder& build) {
  const Expr tokens = node.output()->shape()[1];
  const Interval range = build.domain().ranges().bounds(tokens);
  if (!takes_prompt_in_parts(node) || range.low != 1 || range.high == 1 ||
      !build.domain().assume_at_most(1, tokens))
    return {};
  Value* is_prompt = build.op("Greater", {build.scalar(tokens), build.scalar(1)});
  return attend_either_way(node, build, is_prompt, tokens, [&](Builder& branch, bool holds) {
    Values inputs = node.inputs;
    for (Value*& input : std::span(inputs).first(Gqa::kPastKey)) {
      if (input != nullptr)
        input = branch.reshape(input, {input->shape()[0], holds ? maximum(tokens, 2) : 1, input->shape()[2]});
    }
    return attend(node, branch, inputs);
  });
}

// In a prompt that is padded on the right, no query sees a key past the last true one.
Values attend_to_true_keys(const Tile& tile, Builder& build, Values inputs, Value* last) {
  const DataType type = tile.node.output()->type();
  const Expr total = total_length(tile.node).value();
  const auto real = [&](double value) { return build.real(type, value); };
  Value* bias = build.op(
      "Where", {build.op("Greater", {build.range(0, total), last}), real(-largest_finite(type)), real(0)});
  inputs.resize(std::max<size_t>(inputs.size(), Gqa::kBias + 1));
  inputs[Gqa::kBias] = build.expand(bias, {1, 1, tile.length, total});
  return attend(tile.node, build, inputs);
}

Values retile_grouped(Tile& tile) {
  if (!tile.factor.carries) return tile.clone();
  Builder& build = tile.build;
  const Expr tokens = tile.node.output()->shape()[1];
  Value* last = build.reshape(build.cast(tile.inputs[Gqa::kLast], DataType::kInt64), {1});
  Value* own_last = build.op("Sub", {build.extremum(true, last, build.integer(tokens - 1)),
                                     build.integer(tokens - tile.offset - tile.length)});
  Values inputs = tile.inputs;
  std::ranges::copy(tile.state, inputs.begin() + Gqa::kPastKey);
  inputs[Gqa::kLast] = build.cast(own_last, DataType::kInt32);

  // The fastest kernels take no bias, so only a tile with padding gets one.
  return attend_either_way(tile.node, build, build.op("Less", {last, own_last}), tile.length,
                           [&](Builder& branch, bool is_padded) {
                             return is_padded ? attend_to_true_keys(tile, branch, inputs, last)
                                              : attend(tile.node, branch, inputs);
                           });
}

// A CPU's kernel holds all scores: always in ONNX Runtime 1.24, and in 1.32 for 16 bits, a cap or sinks. It
// also copies its operands with their heads first, and again to rotate them.
std::vector<Workspace> grouped_workspace(const Node& node) {
  std::vector<Workspace> all = {{Workspace::Kind::kScores, {node.output()->type(), scores_shape(node)}}};
  for (const Value* value : {node.inputs[Gqa::kQuery], node.input(Gqa::kKey), node.input(Gqa::kValue)}) {
    if (value != nullptr)
      all.insert(all.end(), node.get<int64_t>("do_rotary") != 0 ? 2 : 1,
                 {Workspace::Kind::kTemporary, value->fact});
  }
  all.push_back({Workspace::Kind::kTemporary, node.output()->fact});
  return all;
}

}  // namespace

void register_grouped_attention(Registry& registry) {
  registry.add(
      {"GroupQueryAttention(16->4) causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width "
       "kv_num_heads "
       "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale "
       "smooth_softmax softcap v_quant_type"},
      {.infer = infer_grouped,
       .signature = grouped_factors,
       .retile = retile_grouped,
       .work = [](const Node& node, Domain&) { return 2 * cache_length(node); },
       .workspace = grouped_workspace,
       .open = open_grouped,
       .first_state = first_caches},
      kMicrosoftDomain);
}

}  // namespace onnxfit
