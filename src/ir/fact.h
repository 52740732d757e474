// What is known of a value without running the model.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/data_type.h"
#include "sym/expr.h"

namespace onnxfit {

// Contents are followed for tensors of up to this many elements: enough for any shape arithmetic.
inline constexpr int64_t kMaxKnownElements = 64;

// One element of a small tensor: the formula `numerator / divisor`, or a floating constant.
struct Element {
  Expr numerator;
  int64_t divisor = 1;  // always 1 in tensors of integers
  std::optional<double> real = std::nullopt;
  bool operator==(const Element&) const = default;
};

// A sequence in which a Loop collects one tensor on each trip.
struct Pieces {
  DataType type = DataType::kUndefined;
  Expr count;
  Shape shape = {};  // of each; along `ragged_axis`, of all together
  std::optional<int> ragged_axis = std::nullopt;
};

struct Fact {
  DataType type = DataType::kUndefined;                         // undefined for sequences, maps and optionals
  std::optional<Shape> shape = std::nullopt;                    // empty when even the rank is unknown
  std::optional<std::vector<Element>> contents = std::nullopt;  // in row-major order
  bool declared = false;  // the shape is the file's claim, which we could not check
  std::shared_ptr<const Pieces> pieces = nullptr;

  std::optional<std::vector<Expr>> integers() const;
  std::optional<std::vector<int64_t>> constant_integers() const;
  std::optional<std::vector<double>> constant_reals() const;  // of any numeric type
  std::optional<double> constant_scalar() const;              // a tensor of one element, of any rank
};

}  // namespace onnxfit
