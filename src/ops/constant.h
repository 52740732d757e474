// The contents of small tensors: reading them, and arithmetic on their elements.
#pragma once

#include <functional>
#include <optional>

#include "ops/infer.h"

namespace onnxfit {

Fact fact_of(const Tensor& tensor);

// The contents of a result of shape `dims`, if that is constant and small.
// `element` gets each index in row-major order; if it returns nothing, so does this.
std::optional<Contents> tabulate(const Shape& dims,
                                 const std::function<std::optional<Element>(const Integers&)>& element);
// The element at `index`, which is broadcast to the fact's shape.
std::optional<Element> element_at(const Fact& fact, const Integers& index);

// The result of an elementwise node on one element of each operand, where it can be told exactly.
using Evaluate = std::optional<Element> (*)(const Infer& infer, std::span<const Element> operands);
// Null for an operator that is never shape arithmetic.
Evaluate evaluator_of(std::string_view op);

}  // namespace onnxfit
