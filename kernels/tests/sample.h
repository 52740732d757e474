// Inputs for one attention call, and the judge of its output.
#pragma once

#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "attention/node.h"

namespace onnxfit::kernels {

using Index = std::array<int64_t, 4>;  // batch, head, row, column
using Bytes = std::vector<std::byte>;

inline constexpr Layout kHeadsFirst = {1, 2};
inline constexpr Layout kLengthFirst = {2, 1};
inline constexpr std::array kElements = {Element::kFloat32, Element::kFloat16, Element::kBFloat16};

// Values in the order of an Index, whatever the layout in which a kernel gets them.
struct Array {
  Index sizes{};
  std::vector<double> values;

  Array() = default;
  explicit Array(const Index& shape) : sizes(shape), values(shape[0] * shape[1] * shape[2] * shape[3]) {}

  void fill(const std::function<double(const Index&)>& value);
};

struct Spec {
  Element element = Element::kFloat32;
  Masking masking = Masking::kNone;
  int64_t batch = 1, heads = 2, kv_heads = 2, queries = 150, keys = 300, qk_size = 40, v_size = 40;
  std::array<bool, 4> broadcast{};  // Which axes of the mask have size 1.
  Attributes attributes = {.scale = 0.25F};
};

struct Sample : Spec {
  Array q, k, v, mask;
  // Set by tests whose scores involve no rounding, which then earn no allowance for it.
  bool exact_scores = false;

  // Normal values. A third of a mask's entries hide their key.
  explicit Sample(const Spec& spec, unsigned seed = 0);

  static Sample random(std::mt19937& generator);

  // As a kernel gets them.
  std::vector<Index> input_shapes() const;
  std::vector<Bytes> inputs() const;
  Index output_shape() const;
  size_t output_bytes() const;
  Problem problem(const std::vector<const void*>& inputs, void* output) const;

  Array decode_output(const Bytes& bytes) const;
  double rounded(double value) const;  // To the element type.
  std::string summary() const;
};

// Compares with fp64, and describes the first entry whose error cannot be explained by rounding; else "".
// With `tf32`, fp32 operands may have been rounded to 11 bits.
std::string first_mismatch(const Sample& sample, const Array& output, bool tf32);

}  // namespace onnxfit::kernels
