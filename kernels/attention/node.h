// The attention nodes whose mask is an input, independent of any runtime or device.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "attention/problem.h"

namespace onnxfit::kernels {

inline constexpr std::array kMaskings = {Masking::kNone, Masking::kAdditive, Masking::kBoolean};

const char* operator_name(Masking masking);

constexpr int input_count(Masking masking) { return masking == Masking::kNone ? 3 : 4; }

// Where an operand keeps its heads and its length. The batch is axis 0 and the head size axis 3.
struct Layout {
  int heads = 1;
  int length = 2;

  // Throws std::invalid_argument unless the permutation is [0,1,2,3] or [0,2,1,3].
  static Layout from_permutation(std::string_view attribute, std::span<const int64_t> permutation);
};

struct Attributes {
  float scale = 1;
  bool causal = false;
  Layout q, k, v, y;
};

struct Input {
  const void* data = nullptr;
  std::span<const int64_t> shape;
};

// An fp32 problem with these sizes, unchecked and without operands.
Problem sizes_of(const Attributes& attributes, std::span<const int64_t> q, std::span<const int64_t> k,
                 std::span<const int64_t> v);

// Checks the shapes of Q, K, V and the mask against each other, and throws std::invalid_argument if they
// disagree. The caller sets `y.data`.
Problem describe(const Attributes& attributes, Element element, Masking masking,
                 std::span<const Input> inputs);

// The shape of Y, for any representation of a dimension.
template <class Shape>
auto output_shape(const Attributes& attributes, const Shape& q, const Shape& v) {
  std::array shape = {q[0], q[1], q[2], v[3]};
  shape[attributes.y.heads] = q[attributes.q.heads];
  shape[attributes.y.length] = q[attributes.q.length];
  return shape;
}

// Throws std::invalid_argument unless the kernels take these numbers of heads and these head sizes.
void check_heads(const Problem& problem);

}  // namespace onnxfit::kernels
