#include "analysis/statistics.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace onnxfit {
namespace {

constexpr int64_t kBlockElements = 1 << 16;

// Converts through a table of all 65,536 numbers.
std::vector<float> table_of(DataType type) {
  std::vector<int64_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  Tensor all = Tensor::of_integers(DataType::kUint16, {std::ssize(bits)}, bits);
  all.type = type;
  const std::vector<double> reals = all.reals().value();
  return {reals.begin(), reals.end()};
}

template <typename Stored, typename Convert>
void read_block(const Tensor& tensor, int64_t first, std::vector<float>& block, Convert convert) {
  std::vector<Stored> stored(block.size());
  tensor.bytes->read(first * static_cast<int64_t>(sizeof(Stored)),
                     {reinterpret_cast<char*>(stored.data()), stored.size() * sizeof(Stored)});
  std::ranges::transform(stored, block.begin(), convert);
}

void read_block(const Tensor& tensor, int64_t first, std::vector<float>& block) {
  const auto narrow = [](auto value) { return static_cast<float>(value); };
  if (tensor.type == DataType::kFloat) return read_block<float>(tensor, first, block, narrow);
  if (tensor.type == DataType::kDouble) return read_block<double>(tensor, first, block, narrow);
  static const std::array kTables = {table_of(DataType::kFloat16), table_of(DataType::kBfloat16)};
  const std::vector<float>& table = kTables[tensor.type == DataType::kFloat16 ? 0 : 1];
  read_block<uint16_t>(tensor, first, block, [&](uint16_t bits) { return table[bits]; });
}

}  // namespace

Magnitude magnitude_of(const Tensor& tensor) {
  const int64_t elements = tensor.elements();
  if (!tensor.bytes || !is_floating(tensor.type)) return {};
  if (elements == 0) return Magnitude::exactly(0);

  // A matrix may be applied either way round. A filter has one row for each output.
  const bool is_matrix = std::ranges::count_if(tensor.dims, [](int64_t dim) { return dim > 1; }) >= 2;
  const int64_t width = is_matrix ? elements / tensor.dims[0] : elements;
  std::vector<float> columns(is_matrix && tensor.dims.size() == 2 ? width : 0);
  float low = INFINITY, high = -INFINITY, largest = 0, smallest = INFINITY;
  double total = 0, row = 0, strongest = 0;
  std::vector<float> block;
  for (int64_t first = 0, column = 0; first < elements; first += kBlockElements) {
    block.resize(std::min(kBlockElements, elements - first));
    read_block(tensor, first, block);
    for (const float value : block) {
      low = std::min(low, value);
      high = std::max(high, value);
      const float size = std::abs(value) <= std::numeric_limits<float>::max() ? std::abs(value) : 0;
      largest = std::max(largest, size);
      smallest = std::min(smallest, size);
      row += static_cast<double>(size) * size;
      if (!columns.empty()) columns[column] += size * size;
      if (++column < width) continue;
      total += row;
      strongest = std::max(strongest, std::exchange(row, 0) / static_cast<double>(std::exchange(column, 0)));
    }
  }
  if (!columns.empty())
    strongest = std::max(strongest, std::ranges::max(columns) / static_cast<double>(tensor.dims[0]));
  if (low > high) return Magnitude::exactly(NAN);
  return {low,     high,     std::sqrt(total / static_cast<double>(elements)),
          largest, smallest, std::min<double>(std::sqrt(strongest), largest)};
}

}  // namespace onnxfit
