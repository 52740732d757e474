// One call of an attention kernel.
#pragma once

#include "attention/standard.h"

namespace onnxfit::kernels {

inline constexpr int64_t kSizeMultiple = 8;
inline constexpr int64_t kMaxHeadSize = 512;

enum class Element : uint8_t { kFloat32, kFloat16, kBFloat16 };

constexpr int64_t bytes_of(Element element) { return element == Element::kFloat32 ? 4 : 2; }

// What kind of mask is stored, if any.
enum class Masking : uint8_t { kNone, kAdditive, kBoolean };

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
  float blind = 0;  // The result of a query that sees no key.
  int64_t batch = 0, heads = 0, kv_heads = 0, queries = 0, keys = 0, qk_size = 0, v_size = 0;
  Operand<const void> q, k, v, mask;
  Operand<void> y;

  constexpr int64_t output_elements() const { return batch * heads * queries * v_size; }
};

// Under a computed mask, a tile of keys is skipped if each of its biases is -inf. Or if each is this low, and
// each query has a key elsewhere whose bias is clear.
inline constexpr float kFaintBias = -6e4F;
inline constexpr float kClearBias = -1e3F;

template <class Integer>
constexpr Integer ceil_div(Integer count, Integer step) {
  return (count + step - 1) / step;
}

}  // namespace onnxfit::kernels
