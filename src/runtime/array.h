// A tensor in host memory.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/tensor.h"

namespace onnxfit {

using Dims = std::vector<int64_t>;
int64_t element_count(std::span<const int64_t> dims);

// Of bool, an integer type or a floating type, in row-major order. Copies share their elements.
struct Array {
  DataType type = DataType::kUndefined;
  Dims dims;
  std::shared_ptr<void> storage;

  static bool holds(DataType type);
  static Array uninitialized(DataType type, Dims dims);
  static Array of(const Tensor& tensor);
  static Array of_integers(std::span<const int64_t> values);

  int64_t size() const { return element_count(dims); }
  int64_t bytes() const { return byte_size(type, size()); }
  char* data() const { return static_cast<char*>(storage.get()); }

  double at(int64_t index) const;
  void set(int64_t index, double value) const;
  Array as(DataType other) const;  // itself, if it has that type
};

using Arrays = std::map<std::string, Array>;

}  // namespace onnxfit
