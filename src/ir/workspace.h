// Memory that a runtime may take inside an operator. Each runtime says which kinds it does take.
#pragma once

#include "ir/fact.h"

namespace onnxfit {

struct Workspace {
  enum class Kind {
    kScores,          // of fused attention
    kUnmaskedScores,  // the same, in the case that runtimes have the most kernels for
    kLayout,          // an operand or result of a convolution, in the layout of a GPU's kernel
    kBlocked,         // the same, with its channels in blocks for a CPU's vectors
    kColumns,         // the windows of one entry of the batch, laid out as a matrix
    kTemporary,       // what a CPU's kernel computes on the way
    kTransposed,      // an operand or result that a kernel copies with its axes in another order
    kCorners,         // what TensorRT gathers to interpolate, where it has no kernel
  };
  Kind kind;
  Fact fact;

  bool is_scores() const { return kind == Kind::kScores || kind == Kind::kUnmaskedScores; }
};

}  // namespace onnxfit
