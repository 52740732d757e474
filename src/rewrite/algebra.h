// Turns sums over broadcast products and differences into matrix products.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/context.h"

namespace onnxfit {

// Rewrites each sum of a large operand, if no tensor in the new form is even half its size, and no digits or
// infinities are lost.
void contract_sums(const Context& context);

}  // namespace onnxfit
