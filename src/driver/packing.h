// The ways to write one graph, which change what a runtime takes and nothing else.
#pragma once

#include "ops/domain.h"
#include "target/target.h"

namespace onnxfit {

struct Packing {
  bool external_data = false;
  bool shield = false;  // see io/shield.h
};

// These need the model's facts.

// What the runtime takes in the best way. Any number past `most_bytes` may stand for a larger one.
int64_t least_bytes(const Model& model, const Domain& domain, const Target& target,
                    int64_t most_bytes = kUnbounded);
// A quicker figure, which is never more.
int64_t hoped_bytes(const Model& model, const Domain& domain, const Target& target);

// The plainest way that keeps the budget, or else the best.
Packing packing_within(int64_t budget, const Model& model, const Domain& domain, const Target& target);

}  // namespace onnxfit
