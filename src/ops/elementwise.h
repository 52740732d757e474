// What the families of elementwise operators share.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

Signature elementwise_factors(const Node& node, Domain& domain);

// An operator that computes each element from the same element of its broadcast operands. `own` has what is
// particular to it.
Operator elementwise(Operator own);

}  // namespace onnxfit
