// The attention node, version 1, independent of any runtime or device.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace onnxfit::kernels {

inline constexpr int64_t kSizeMultiple = 8;
inline constexpr int64_t kMaxHeadSize = 512;

enum class Element : uint8_t { kFloat32, kFloat16, kBFloat16 };

constexpr int64_t bytes_of(Element element) { return element == Element::kFloat32 ? 4 : 2; }

// What the fourth input is, if there is one.
enum class Masking : uint8_t { kNone, kAdditive, kBoolean };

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

// In elements. A broadcast axis of the mask has stride 0.
struct Strides {
  int64_t batch = 0, head = 0, row = 0, column = 0;

  constexpr int64_t offset(int64_t b, int64_t h, int64_t r) const { return b * batch + h * head + r * row; }
};

template <class Data>
struct Operand {
  Data* data = nullptr;
  Strides strides;
};

// One call: y = softmax(scale * q k' + mask) v. Rows of q, k, v and y are contiguous.
struct Problem {
  Element element = Element::kFloat32;
  Masking masking = Masking::kNone;
  bool causal = false;
  float scale = 1;
  int64_t batch = 0, heads = 0, kv_heads = 0, queries = 0, keys = 0, qk_size = 0, v_size = 0;
  Operand<const void> q, k, v, mask;
  Operand<void> y;

  constexpr int64_t output_elements() const { return batch * heads * queries * v_size; }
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

template <class Integer>
constexpr Integer ceil_div(Integer count, Integer step) {
  return (count + step - 1) / step;
}

}  // namespace onnxfit::kernels
