#include "runtime/array.h"

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <numeric>

#include "runtime/host_memory.h"
#include "support/arithmetic.h"

namespace onnxfit {
namespace {

// Calls `body` with a typed pointer to the elements.
template <typename Body>
auto with_elements(const Array& array, const Body& body) {
  void* data = array.storage.get();
  switch (array.type) {
    // clang-format off
    case DataType::kFloat: return body(static_cast<float*>(data));
    case DataType::kDouble: return body(static_cast<double*>(data));
    case DataType::kFloat16: return body(static_cast<Ort::Float16_t*>(data));
    case DataType::kBfloat16: return body(static_cast<Ort::BFloat16_t*>(data));
    case DataType::kBool:
    case DataType::kUint8: return body(static_cast<uint8_t*>(data));
    case DataType::kInt8: return body(static_cast<int8_t*>(data));
    case DataType::kUint16: return body(static_cast<uint16_t*>(data));
    case DataType::kInt16: return body(static_cast<int16_t*>(data));
    case DataType::kUint32: return body(static_cast<uint32_t*>(data));
    case DataType::kInt32: return body(static_cast<int32_t*>(data));
    case DataType::kUint64: return body(static_cast<uint64_t*>(data));
    case DataType::kInt64: return body(static_cast<int64_t*>(data));
    // clang-format on
    default:
      throw InternalError("an array of {}", to_string(array.type));
  }
}

template <typename T>
using Native = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

}  // namespace

int64_t element_count(std::span<const int64_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, saturating_mul);
}

bool Array::holds(DataType type) { return is_floating(type) || is_integer(type) || type == DataType::kBool; }

Array Array::uninitialized(DataType type, Dims dims) {
  if (!holds(type)) throw InputError("onnxfit cannot make or compare tensors of {}", to_string(type));
  Array array{type, std::move(dims), nullptr};
  array.storage = {allocate_metered(array.bytes()), free_metered};
  return array;
}

Array Array::of(const Tensor& tensor) {
  Array array = uninitialized(tensor.type, tensor.dims);
  if (array.size() > 0) tensor.bytes->read(0, {array.data(), static_cast<size_t>(array.bytes())});
  return array;
}

Array Array::of_integers(std::span<const int64_t> values) {
  Array array = uninitialized(DataType::kInt64, {std::ssize(values)});
  std::ranges::copy(values, static_cast<int64_t*>(array.storage.get()));
  return array;
}

double Array::at(int64_t index) const {
  return with_elements(*this, [=]<typename T>(T* elements) {
    return static_cast<double>(static_cast<Native<T>>(elements[index]));
  });
}

void Array::set(int64_t index, double value) const {
  if (type == DataType::kBool) value = value != 0 ? 1 : 0;
  with_elements(*this, [=]<typename T>(T* elements) { elements[index] = T(static_cast<Native<T>>(value)); });
}

Array Array::as(DataType other) const {
  if (other == type) return *this;
  Array result = uninitialized(other, dims);
  for (int64_t i = 0, count = size(); i < count; ++i) result.set(i, at(i));
  return result;
}

}  // namespace onnxfit
