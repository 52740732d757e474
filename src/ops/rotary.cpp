// Rotary position embeddings: the standard operator and ONNX Runtime's.
#include "ops/axes.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// The operands' places differ between the two.
struct RotaryOperands {
  Value *cos, *sin, *positions;
};

RotaryOperands operands_of(const Node& node) {
  if (node.domain.empty()) return {node.input(1), node.input(2), node.input(3)};
  return {node.input(2), node.input(3), node.input(1)};
}

Values raise_rotary(const Node& node, Builder& build) {
  auto [cos, sin, positions] = operands_of(node);
  Value* x = node.inputs[0];
  if (cos == nullptr || sin == nullptr || cos->rank() != (positions != nullptr ? 2 : 3) || x->rank() < 3 ||
      x->rank() > 4 || node.get<float>("scale", 1) != 1 || node.get<int64_t>("is_packed_batching") != 0)
    return {};
  const bool heads_first = x->rank() == 4;
  const Shape shape = x->shape();
  const Expr length = shape[heads_first ? 2 : 1];
  const Expr turned = 2 * cos->shape().back();
  const int64_t heads = node.get<int64_t>("num_heads");
  const int64_t asked = node.get<int64_t>("rotary_embedding_dim");
  const Expr size = heads_first ? shape[3] : heads > 0 ? floor_div(shape[2], heads) : turned;
  if (!size.constant() || !turned.constant() || turned != (asked > 0 ? asked : size)) return {};

  // ONNX Runtime takes one position as that of the first token.
  if (positions != nullptr && positions->rank() < 2) {
    if (product(positions->shape()) != 1) return {};
    positions = build.unsqueeze(
        build.op("Add", {build.range(0, length), build.cast(positions, DataType::kInt64)}), {0});
  }
  const bool interleaved = node.get<int64_t>("interleaved") != 0;
  const auto for_each_head = [&, at = positions](Value* table) {
    if (at != nullptr) table = build.op("Gather", {table, at});
    return build.unsqueeze(for_both_of_each_pair(build, table, interleaved), {heads_first ? 1 : 2});
  };
  if (!heads_first) x = build.reshape(x, {shape[0], length, floor_div(shape[2], size), size});
  Value* y =
      Rotary{build.slice(x, 3, 0, turned), for_each_head(cos), for_each_head(sin), interleaved}.emit(build);
  if (turned != size) y = build.concat({y, build.slice(x, 3, turned, size - turned)}, 3, size);
  return {build.reshape(y, shape)};
}

// Each token needs its own position, or its own row of the tables.
Signature rotary_factors(const Node& node, Domain& /*domain*/) {
  const auto [cos, sin, positions] = operands_of(node);
  const Value& x = *node.inputs[0];
  const Value* per_token = positions != nullptr ? positions : cos;
  if (per_token == nullptr || x.rank() < 3 || node.get<int64_t>("is_packed_batching") != 0) return {};
  if (per_token->rank() < 2)
    return product(per_token->shape()) == 1 ? Signature{map_factor({0}, {0})} : Signature();
  Signature factors;
  for (const int own : {0, 1}) {
    const int axis = own == 0 ? 0 : x.rank() - 2;
    if (per_token->shape()[own] != x.shape()[axis]) continue;
    Factor& factor = factors.emplace_back(map_factor({axis}, {axis}));
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      const bool is_positions = i == (node.domain.empty() ? 3 : 1);
      factor.inputs.push_back(is_positions || positions == nullptr ? own : kNoAxis);
    }
  }
  return factors;
}

void infer_rotary(Infer& infer) {
  infer_same_shape(infer);
  const auto [cos, sin, positions] = operands_of(infer.node);
  for (const Value* per_token : positions != nullptr ? Values{positions} : Values{cos, sin}) {
    if (per_token == nullptr || !per_token->fact.shape || per_token->rank() < 2 || infer.rank(0) < 3)
      continue;
    infer.tie_namesakes(infer.shape(0)[0], per_token->shape()[0]);
    infer.tie_namesakes(infer.shape(0)[infer.rank(0) - 2], per_token->shape()[1]);
  }
}

}  // namespace

void register_rotary(Registry& registry) {
  const Operator rotary = {.infer = infer_rotary, .signature = rotary_factors, .raise = raise_rotary};
  registry.add({"RotaryEmbedding(4) interleaved num_heads rotary_embedding_dim"}, rotary);
  registry.add({"RotaryEmbedding(4) interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
               rotary, kMicrosoftDomain);
}

}  // namespace onnxfit
