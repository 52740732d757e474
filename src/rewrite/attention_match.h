// Finds attention by what its nodes mean: a contraction, a softmax over one of its axes, and a contraction
// over that same axis, with only scaling, masking and changes of type or batch layout between them.
#pragma once

#include <optional>
#include <vector>

#include "ops/operator.h"

namespace onnxfit {

struct AttentionMatch {
  // `axes` lists the value's batch axes, then its length, then its head size. kNoAxis where it is broadcast.
  struct Operand {
    Value* value = nullptr;
    std::vector<int> axes;
    Shape batch;
    Expr length() const { return value->shape()[axes[axes.size() - 2]]; }
    Expr size() const { return value->shape()[axes.back()]; }
  };
  struct Mask {
    Value* value;
    Shape batch;    // of the scores that it is applied to
    bool is_added;  // else it selects between the scores and `fill`
    bool keeps_if = true;
    double fill = 0;
  };

  Operand query, key, value;
  Operand result;
  Value* scores = nullptr;
  double scale = 1;
  bool causal = false;
  std::optional<Mask> mask;
};

std::vector<AttentionMatch> find_attention(const Graph& graph, Domain& domain);

}  // namespace onnxfit
