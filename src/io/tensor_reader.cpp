#include "io/tensor_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "io/file.h"
#include "io/limits.h"
#include "io/wire.h"
#include "support/arithmetic.h"

namespace onnxfit {
namespace {

// Zeros, except at some indices. It is written out dense, which every runtime reads.
class SparseBytes final : public Bytes {
 public:
  SparseBytes(int64_t size, int64_t width, std::vector<int64_t> indices, std::string values)
      : size_(size), width_(width), indices_(std::move(indices)), values_(std::move(values)) {}

  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<char> into) const override {
    std::ranges::fill(into, '\0');
    const int64_t end = offset + std::ssize(into);
    for (auto index = std::ranges::lower_bound(indices_, offset / width_);
         index != indices_.end() && *index * width_ < end; ++index) {
      const int64_t start = *index * width_;
      for (int64_t at = std::max(start, offset); at < std::min(start + width_, end); ++at) {
        into[at - offset] = values_[(index - indices_.begin()) * width_ + at - start];
      }
    }
  }

 private:
  int64_t size_, width_;
  std::vector<int64_t> indices_;
  std::string values_;
};

std::vector<int64_t> checked_dims(const google::protobuf::RepeatedField<int64_t>& dims) {
  if (dims.size() > kMaxRank) throw InputError("its rank is {}, over the limit of {}", dims.size(), kMaxRank);
  int64_t bits = 128;
  for (const int64_t dim : dims) {
    if (dim < 0) throw InputError("its shape [{}] has a negative size", fmt::join(dims, ", "));
    bits = saturating_mul(bits, std::max<int64_t>(dim, 1));
  }
  if (bits == kUnbounded) throw InputError("the size of its shape [{}] overflows", fmt::join(dims, ", "));
  return {dims.begin(), dims.end()};
}

template <typename Number>
void append_narrowed(std::string& bytes, const google::protobuf::RepeatedField<Number>& numbers,
                     size_t width) {
  for (const Number& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), std::min(width, sizeof number));
  }
}

std::string inline_bytes(onnx::TensorProto& proto, DataType type) {
  if (!proto.raw_data().empty()) return std::move(*proto.mutable_raw_data());
  const size_t width = std::max(bit_width(type) / 8, 1);  // narrower types are stored a byte to a number
  std::string bytes;
  append_narrowed(bytes, proto.float_data(), width);
  append_narrowed(bytes, proto.double_data(), width);
  append_narrowed(bytes, proto.int32_data(), width);
  append_narrowed(bytes, proto.int64_data(), width);
  append_narrowed(bytes, proto.uint64_data(), width);
  return bytes;
}

int64_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t size = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), size);
  if (size < 0 || parsed.ptr != text.data() + text.size()) {
    throw InputError("its {} '{}' is not a 64-bit size", entry.key(), text);
  }
  return size;
}

std::shared_ptr<const Bytes> external_bytes(const onnx::TensorProto& proto, int64_t expected,
                                            const LocateData& locate) {
  std::string location;
  int64_t offset = 0;
  int64_t length = expected;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length" && parse_size(entry) > 0) length = parse_size(entry);
  }
  auto file = locate(location);
  if (length > file->size() || offset > file->size() - length) {
    const auto* on_disk = dynamic_cast<const FileBytes*>(file.get());
    throw InputError("it needs {} bytes at offset {}, but '{}' has only {}; copy or download that file again",
                     length, offset, on_disk != nullptr ? on_disk->path().string() : location, file->size());
  }
  if (length == file->size() && dynamic_cast<const ByteRange*>(file.get()) != nullptr) return file;
  return std::make_shared<ByteRange>(file, offset, length);
}

Tensor dense_tensor(onnx::TensorProto& proto, const LocateData& locate) {
  Tensor tensor{static_cast<DataType>(proto.data_type()), checked_dims(proto.dims())};
  if (tensor.type == DataType::kString) {
    if (proto.string_data_size() != tensor.elements()) {
      throw InputError("it holds {} strings but needs {}", proto.string_data_size(), tensor.elements());
    }
  } else {
    if (bit_width(tensor.type) == 0) throw InputError("its element type {} is unknown", proto.data_type());
    const int64_t expected = byte_size(tensor.type, tensor.elements());
    // A tensor that was loaded and saved again says, after its raw data, that its location is the default.
    const auto is_own = [](const auto& entry) { return entry.value() == kOwnFile; };
    tensor.bytes = proto.data_location() == onnx::TensorProto::EXTERNAL ||
                           std::ranges::any_of(proto.external_data(), is_own)
                       ? external_bytes(proto, expected, locate)
                       : bytes_in_memory(inline_bytes(proto, tensor.type));
    if (tensor.bytes->size() != expected) {
      throw InputError("it holds {} bytes, but {}[{}] needs {}", tensor.bytes->size(), to_string(tensor.type),
                       fmt::join(tensor.dims, ", "), expected);
    }
  }
  proto.clear_name();
  proto.clear_dims();
  proto.clear_data_type();
  proto.clear_raw_data();
  proto.clear_float_data();
  proto.clear_double_data();
  proto.clear_int32_data();
  proto.clear_int64_data();
  proto.clear_uint64_data();
  proto.clear_external_data();
  proto.clear_data_location();
  tensor.other_fields = proto.SerializeAsString();
  onnx::TensorProto().Swap(&proto);  // clearing a field keeps its memory
  return tensor;
}

// Indices come either flat or as one row of coordinates for each value.
std::vector<int64_t> flat_indices(const Tensor& indices, const Tensor& dense, int64_t count) {
  const std::vector<int64_t> bounds = indices.dims.size() == 2 ? dense.dims : std::vector{dense.elements()};
  const std::vector<int64_t> numbers = indices.integers().value_or(std::vector<int64_t>{});
  if (std::ssize(numbers) != count * std::ssize(bounds)) {
    throw InputError("it has {} values but {} indices", count, numbers.size());
  }
  std::vector<int64_t> flat(count);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const int64_t bound = bounds[i % bounds.size()];
    if (numbers[i] < 0 || numbers[i] >= bound) {
      throw InputError("its index {} is outside a size of {}", numbers[i], bound);
    }
    flat[i / bounds.size()] = flat[i / bounds.size()] * bound + numbers[i];
  }
  if (!std::ranges::is_sorted(flat)) throw InputError("its indices are not in rising order");
  return flat;
}

Tensor sparse_tensor(onnx::SparseTensorProto& proto, const LocateData& locate) {
  const Tensor values = dense_tensor(*proto.mutable_values(), locate);
  Tensor tensor{values.type, checked_dims(proto.dims())};
  if (bit_width(tensor.type) < 8) throw InputError("sparse {} is not supported", to_string(tensor.type));
  if (tensor.elements() > kMaxSparseElements) {
    throw InputError("it has {} elements, over the limit of {} for a sparse tensor", tensor.elements(),
                     kMaxSparseElements);
  }
  std::vector<int64_t> indices;
  if (values.elements() > 0) {
    indices = flat_indices(dense_tensor(*proto.mutable_indices(), locate), tensor, values.elements());
  }
  tensor.bytes = std::make_shared<SparseBytes>(byte_size(tensor.type, tensor.elements()),
                                               byte_size(tensor.type, 1), indices, read_all(*values.bytes));
  return tensor;
}

Tensor naming_errors(const std::string& name, const std::function<Tensor()>& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError("tensor '{}': {}", name, error.what());
  }
}

}  // namespace

Tensor read_tensor(onnx::TensorProto& proto, const std::string& name, const LocateData& locate) {
  return naming_errors(name, [&] { return dense_tensor(proto, locate); });
}

Tensor read_tensor(onnx::SparseTensorProto& proto, const std::string& name, const LocateData& locate) {
  return naming_errors(name, [&] { return sparse_tensor(proto, locate); });
}

}  // namespace onnxfit
