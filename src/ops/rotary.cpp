// Rotary position embeddings: the standard operator and ONNX Runtime's.
#include "ops/axes.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// The operands' places differ between the two.
struct Operands {
  Value *cos, *sin, *positions;
};

Operands operands_of(const Node& node) {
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

}  // namespace

void register_rotary(Registry& registry) {
  const Operator rotary = {.infer = infer_same_shape, .raise = raise_rotary};
  registry.add({"RotaryEmbedding(4) interleaved num_heads rotary_embedding_dim"}, rotary);
  registry.add({"RotaryEmbedding(4) interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
               rotary, kMicrosoftDomain);
}

}  // namespace onnxfit
