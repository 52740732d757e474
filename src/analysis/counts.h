// Counts: the integers that are computed from data, and that sizes are then computed from. Each is a symbol,
// so that all sizes which follow from one count are formulas of it.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Adds the tensors at which the arithmetic that leads to the domain's wanted values starts. Returns whether
// any was new.
bool find_counts(const Domain& domain, std::unordered_set<const Value*>& counts);

// Makes each element a symbol, within what the graph allows, unless the contents are known by now.
void give_count_symbols(Value& value, Domain& domain);

}  // namespace onnxfit
