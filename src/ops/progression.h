// Tensors of integers that count in equal steps, as positions do.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// Element i, in row-major order, is start + i * step.
struct Progression {
  Expr start;
  int64_t step = 0;
};

// Of a Range or a constant, seen through reshapes, slices of vectors and added sizes.
std::optional<Progression> progression_of(const Value& value, const Model& model, Domain& domain);

}  // namespace onnxfit
