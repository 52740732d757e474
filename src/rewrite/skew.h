// Reshapes and Slices that shift each row by its index, as relative attention does, join all rows into one
// run that no tile could be cut from. A gather along each row does the same, and keeps the rows apart.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/context.h"

namespace onnxfit {

void gather_skewed_rows(const Context& context, Graph& graph);

}  // namespace onnxfit
