// Turns sums over broadcast products and differences into matrix products.
#pragma once

#include <functional>
#include <vector>

#include "ops/operator.h"
#include "rewrite/record.h"

namespace onnxfit {

// Rewrites each sum whose operand `is_large`, if no tensor in the new form is even half its size.
std::vector<RewriteRecord> contract_sums(Model& model, Domain& domain, Graph& graph,
                                         const std::function<bool(const Value&)>& is_large);

}  // namespace onnxfit
