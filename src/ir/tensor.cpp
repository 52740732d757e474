#include "ir/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ir/float_bits.h"
#include "support/arithmetic.h"

namespace onnxfit {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors in little-endian order");

class BytesInMemory final : public Bytes {
 public:
  explicit BytesInMemory(std::string bytes) : bytes_(std::move(bytes)) {}
  int64_t size() const override { return std::ssize(bytes_); }
  void read(int64_t offset, std::span<char> into) const override {
    bytes_.copy(into.data(), into.size(), offset);
  }

 private:
  std::string bytes_;
};

template <typename Number, typename Encode>
Tensor pack(DataType type, std::vector<int64_t> dims, std::span<const Number> values, Encode encoded) {
  const size_t width = bit_width(type) / 8;
  std::string bytes(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = encoded(values[i]);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return {type, std::move(dims), bytes_in_memory(std::move(bytes)), {}};
}

template <typename Decode>
auto unpack(const Tensor& tensor, Decode decoded) {
  const size_t width = bit_width(tensor.type) / 8;
  std::string bytes(tensor.bytes->size(), '\0');
  tensor.bytes->read(0, bytes);
  std::vector<decltype(decoded(0))> values(bytes.size() / width);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    values[i] = decoded(bits);
  }
  return values;
}

}  // namespace

std::shared_ptr<const Bytes> bytes_in_memory(std::string bytes) {
  return std::make_shared<BytesInMemory>(std::move(bytes));
}

Tensor Tensor::of_integers(DataType type, std::vector<int64_t> dims, std::span<const int64_t> values) {
  return pack(type, std::move(dims), values, [](int64_t value) { return static_cast<uint64_t>(value); });
}

Tensor Tensor::of_reals(DataType type, std::vector<int64_t> dims, std::span<const double> values) {
  return pack(type, std::move(dims), values, [&](double value) { return to_bits(type, value); });
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (const int64_t dim : dims) count = checked_mul(count, dim);
  return count;
}

std::optional<std::vector<int64_t>> Tensor::integers() const {
  if (!bytes || !(is_integer(type) || type == DataType::kBool)) return std::nullopt;
  const bool extends = type == DataType::kInt8 || type == DataType::kInt16 || type == DataType::kInt32;
  const int unused = extends ? 64 - bit_width(type) : 0;
  return unpack(*this, [&](uint64_t bits) { return static_cast<int64_t>(bits << unused) >> unused; });
}

std::optional<std::vector<double>> Tensor::reals() const {
  if (!bytes || !is_floating(type)) return std::nullopt;
  return unpack(*this, [&](uint64_t bits) { return from_bits(type, bits); });
}

}  // namespace onnxfit
