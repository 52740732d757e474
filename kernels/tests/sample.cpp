#include "tests/sample.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "attention/elements.h"

namespace onnxfit::kernels {
namespace {

Index stored(Index index, Layout layout) {
  if (layout.heads == 2) std::swap(index[1], index[2]);
  return index;
}

// Calls visit(position in the array, position in storage).
template <class Visit>
void for_each_entry(const Index& sizes, Layout layout, const Visit& visit) {
  const auto [batches, heads, rows, columns] = sizes;
  for (int64_t row = 0; row < batches * heads * rows; ++row) {
    const int64_t swapped = (row / rows / heads * rows + row % rows) * heads + row / rows % heads;
    const int64_t start = (layout.heads == 2 ? swapped : row) * columns;
    for (int64_t column = 0; column < columns; ++column) visit(row * columns + column, start + column);
  }
}

template <class T>
Bytes encode(const Array& array, Layout layout) {
  Bytes bytes(array.values.size() * sizeof(T));
  for_each_entry(array.sizes, layout, [&](int64_t from, int64_t to) {
    const auto entry = static_cast<T>(static_cast<float>(array.values[from]));
    std::memcpy(&bytes[to * sizeof(T)], &entry, sizeof(T));
  });
  return bytes;
}

}  // namespace

void Array::fill(const std::function<double(const Index&)>& value) {
  const auto [batches, heads, rows, columns] = sizes;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] =
        value({i / columns / rows / heads, i / columns / rows % heads, i / columns % rows, i % columns});
  }
}

Sample::Sample(const Spec& spec, unsigned seed)
    : Spec(spec),
      q({batch, heads, queries, qk_size}),
      k({batch, kv_heads, keys, qk_size}),
      v({batch, kv_heads, keys, v_size}) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal;
  for (Array* array : {&q, &k, &v}) {
    for (double& value : array->values) value = normal(generator);
  }
  if (masking == Masking::kNone) return;
  mask = Array({broadcast[0] ? 1 : batch, broadcast[1] ? 1 : heads, broadcast[2] ? 1 : queries,
                broadcast[3] ? 1 : keys});
  for (double& value : mask.values) {
    const bool hidden = generator() % 3 == 0;
    const double bias = hidden ? -HUGE_VAL : normal(generator);
    value = masking == Masking::kAdditive ? bias : static_cast<double>(!hidden);
  }
}

Sample Sample::random(std::mt19937& generator) {
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[generator() % choices.size()];
  };
  const auto up_to = [&](int64_t limit) { return 1 + static_cast<int64_t>(generator() % limit); };
  const auto head_size = [&] { return 8 * up_to(pick({8, 8, 20, 64})); };
  Spec spec;
  spec.element = kElements.at(generator() % kElements.size());
  spec.masking = kMaskings.at(generator() % kMaskings.size());
  spec.batch = up_to(2);
  spec.kv_heads = up_to(2);
  spec.heads = spec.kv_heads * pick({1, 1, 3});
  spec.queries = up_to(pick({4, 70, 320}));
  spec.keys = up_to(pick({4, 140, 400}));
  spec.qk_size = head_size();
  spec.v_size = up_to(2) == 1 ? spec.qk_size : head_size();
  for (bool& broadcast : spec.broadcast) broadcast = up_to(3) == 1;
  spec.attributes.scale = static_cast<float>(pick({1, 1, 4})) / std::sqrt(static_cast<float>(spec.qk_size));
  spec.attributes.causal = up_to(3) == 1;
  for (Layout* layout : {&spec.attributes.q, &spec.attributes.k, &spec.attributes.v, &spec.attributes.y}) {
    *layout = up_to(2) == 1 ? kHeadsFirst : kLengthFirst;
  }
  return Sample(spec, generator());
}

std::vector<Index> Sample::input_shapes() const {
  std::vector shapes = {stored(q.sizes, attributes.q), stored(k.sizes, attributes.k),
                        stored(v.sizes, attributes.v)};
  if (masking != Masking::kNone) shapes.push_back(mask.sizes);
  return shapes;
}

std::vector<Bytes> Sample::inputs() const {
  return visit_element(element, [&]<class T>(T) {
    std::vector all = {encode<T>(q, attributes.q), encode<T>(k, attributes.k), encode<T>(v, attributes.v)};
    if (masking == Masking::kAdditive) all.push_back(encode<T>(mask, kHeadsFirst));
    if (masking == Masking::kBoolean) all.push_back(encode<bool>(mask, kHeadsFirst));
    return all;
  });
}

Index Sample::output_shape() const { return stored({batch, heads, queries, v_size}, attributes.y); }

size_t Sample::output_bytes() const { return batch * heads * queries * v_size * bytes_of(element); }

Problem Sample::problem(const std::vector<const void*>& inputs, void* output) const {
  const std::vector<Index> shapes = input_shapes();
  std::vector<Input> described(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) described[i] = {inputs[i], shapes[i]};
  Problem result = describe(attributes, element, masking, described);
  result.y.data = output;
  return result;
}

Array Sample::decode_output(const Bytes& bytes) const {
  Array array({batch, heads, queries, v_size});
  visit_element(element, [&]<class T>(T entry) {
    for_each_entry(array.sizes, attributes.y, [&](int64_t to, int64_t from) {
      std::memcpy(static_cast<void*>(&entry), &bytes.at(from * sizeof(T)), sizeof(T));
      array.values[to] = static_cast<float>(entry);
    });
  });
  return array;
}

double Sample::rounded(double value) const {
  return visit_element(element, [&]<class T>(T) { return static_cast<float>(T(static_cast<float>(value))); });
}

std::string Sample::summary() const {
  constexpr std::array kNames = {"fp32", "fp16", "bf16"};
  return fmt::format("{} {} {} -> {}, scale {}, causal {}", operator_name(masking),
                     kNames.at(static_cast<size_t>(element)), input_shapes(), output_shape(),
                     attributes.scale, attributes.causal);
}

}  // namespace onnxfit::kernels
