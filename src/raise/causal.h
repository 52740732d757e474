// Recognises a mask that only hides later keys.
#pragma once

#include <optional>

#include "ops/operator.h"

namespace onnxfit {

// The two numbers of a tensor that is constant on each side of the diagonal of its last two axes.
struct Zones {
  double earlier;  // where column <= row
  double later;
};

// `rows` and `columns` are the sizes that the tensor is broadcast to.
std::optional<Zones> zones_of(const Value* value, Expr rows, Expr columns);

}  // namespace onnxfit
