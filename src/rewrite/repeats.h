// Heads that share their values are exported as copies of them, which a matrix product can do without.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// Where a product's second operand only repeats matrices along its batch, lets the product broadcast them.
void read_repeats_in_place(const Context& context, Graph& graph);

}  // namespace onnxfit
