// What an operator does to the range and precision of its operands.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

enum class Role {
  kPlain,        // its results are about as large as its operands
  kMoves,        // its results are elements of its operands
  kMeasures,     // reads only the shape
  kWeighs,       // applies weights, if one operand is a matrix of them
  kSaturates,    // its results lie within [-1, 1]
  kNormalizes,   // its results are moderate, whatever its operands
  kAverages,     // is best accumulated in float32, but its results are moderate
  kAccumulates,  // its results may be far larger or smaller than its operands
  kQuantizes,    // must stay next to the operator that it serves
};

Role role_of(const Node& node);

// Whether the input is a phase, a position or a count, whose small relative errors become large ones.
bool needs_exact(const Node& node, size_t input);

// Whether the operator applies a softmax to this input.
bool takes_logits(const Node& node, size_t input);

}  // namespace onnxfit
