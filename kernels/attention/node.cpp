#include "attention/node.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

namespace onnxfit::kernels {
namespace {

using Shape = std::span<const int64_t>;

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw std::invalid_argument(fmt::format(message, std::forward<Args>(args)...));
}

Strides dense_strides(Shape shape, Layout layout) {
  const std::array<int64_t, 3> strides = {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3]};
  return {strides[0], strides[layout.heads], strides[layout.length], 1};
}

Strides broadcast_strides(Shape shape, const Problem& problem) {
  const std::array scores = {problem.batch, problem.heads, problem.queries, problem.keys};
  std::array<int64_t, 4> strides{};
  int64_t stride = 1;
  for (int axis = 3; axis >= 0; --axis) {
    require(shape[axis] == 1 || shape[axis] == scores[axis],
            "the mask's shape {} does not broadcast to [batch, heads, queries, keys] = {}", shape, scores);
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return {strides[0], strides[1], strides[2], strides[3]};
}

}  // namespace

const char* operator_name(Masking masking) {
  constexpr std::array kNames = {"OnnxfitAttention", "OnnxfitBiasedAttention", "OnnxfitMaskedAttention"};
  return kNames.at(static_cast<size_t>(masking));
}

Layout Layout::from_permutation(std::string_view attribute, std::span<const int64_t> permutation) {
  if (std::ranges::equal(permutation, std::array{0, 1, 2, 3})) return {1, 2};
  require(std::ranges::equal(permutation, std::array{0, 2, 1, 3}),
          "{} is {}, but must be [0, 1, 2, 3] or [0, 2, 1, 3]", attribute, permutation);
  return {2, 1};
}

Problem sizes_of(const Attributes& attributes, Shape q, Shape k, Shape v) {
  return {.batch = q[0],
          .heads = q[attributes.q.heads],
          .kv_heads = k[attributes.k.heads],
          .queries = q[attributes.q.length],
          .keys = k[attributes.k.length],
          .qk_size = q[3],
          .v_size = v[3]};
}

void check_heads(const Problem& problem) {
  require(problem.kv_heads > 0 && problem.heads % problem.kv_heads == 0,
          "Q has {} heads, which is not a multiple of K's {}; check q_perm and k_perm", problem.heads,
          problem.kv_heads);
  for (const int64_t size : {problem.qk_size, problem.v_size}) {
    require(size > 0 && size <= kMaxHeadSize && size % kSizeMultiple == 0,
            "head size {} is not a multiple of {} up to {}; fit the model without --kernels", size,
            kSizeMultiple, kMaxHeadSize);
  }
}

Problem describe(const Attributes& attributes, Element element, Masking masking,
                 std::span<const Input> inputs) {
  require(std::ssize(inputs) == input_count(masking), "{} takes {} inputs, but has {}",
          operator_name(masking), input_count(masking), inputs.size());
  constexpr std::array kNames = {"Q", "K", "V", "the mask"};
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].shape.size() == 4, "{} has shape {}, but must have rank 4", kNames.at(i),
            inputs[i].shape);
  }
  const Shape q = inputs[0].shape;
  const Shape k = inputs[1].shape;
  const Shape v = inputs[2].shape;

  Problem problem = sizes_of(attributes, q, k, v);
  problem.element = element;
  problem.masking = masking;
  problem.causal = attributes.causal;
  problem.scale = attributes.scale;

  require(k[0] == q[0] && v[0] == q[0], "Q, K and V have batches of {}, {} and {}; expand them to one size",
          q[0], k[0], v[0]);
  require(k[3] == q[3], "Q has head size {}, but K has {}", q[3], k[3]);
  require(v[attributes.v.heads] == problem.kv_heads, "K has {} heads, but V has {}; check k_perm and v_perm",
          problem.kv_heads, v[attributes.v.heads]);
  require(v[attributes.v.length] == problem.keys, "K has length {}, but V has {}; check k_perm and v_perm",
          problem.keys, v[attributes.v.length]);
  check_heads(problem);

  problem.q = {inputs[0].data, dense_strides(q, attributes.q)};
  problem.k = {inputs[1].data, dense_strides(k, attributes.k)};
  problem.v = {inputs[2].data, dense_strides(v, attributes.v)};
  problem.y.strides = dense_strides(output_shape(attributes, q, v), attributes.y);
  if (masking != Masking::kNone) problem.mask = {inputs[3].data, broadcast_strides(inputs[3].shape, problem)};
  return problem;
}

}  // namespace onnxfit::kernels
