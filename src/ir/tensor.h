// A stored tensor: a weight, or the value of an attribute.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/data_type.h"

namespace onnxfit {

// A tensor's bytes as ONNX lays out raw_data, wherever they are: in memory, in a file, or still to be
// converted from other bytes. Tensors may share one.
class Bytes {
 public:
  Bytes() = default;
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  virtual ~Bytes() = default;

  virtual int64_t size() const = 0;
  virtual void read(int64_t offset, std::span<char> into) const = 0;
};

std::shared_ptr<const Bytes> bytes_in_memory(std::string bytes);

struct Tensor {
  DataType type = DataType::kUndefined;
  std::vector<int64_t> dims;
  std::shared_ptr<const Bytes> bytes;  // null when the data is in `other_fields`, as for strings
  std::string other_fields;            // see ir/graph.h

  // Of an integer type or bool.
  static Tensor of_integers(DataType type, std::vector<int64_t> dims, std::span<const int64_t> values);
  // Of a floating type, rounded to nearest.
  static Tensor of_reals(DataType type, std::vector<int64_t> dims, std::span<const double> values);

  int64_t elements() const;

  // These read the whole tensor, so they are for small ones. They are empty for the other kind of type.
  std::optional<std::vector<int64_t>> integers() const;
  std::optional<std::vector<double>> reals() const;
};

}  // namespace onnxfit
