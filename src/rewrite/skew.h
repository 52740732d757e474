// Reshapes and Slices that shift each row by its index, as relative attention does, join all rows into one
// run that no tile could be cut from. A gather along each row does the same, and keeps the rows apart.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/record.h"

namespace onnxfit {

std::vector<RewriteRecord> gather_skewed_rows(Model& model, Domain& domain, Graph& graph,
                                              const std::function<bool(const Value&)>& is_large);

}  // namespace onnxfit
