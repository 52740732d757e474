// What the families of fused attention share.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// Whether the node has one result, and no operand past the first `inputs`.
bool is_simple(const Node& node, size_t inputs);

Value* of_rank_four(Builder& build, Value* mask);
// From [batch, heads, queries, head size] to the shape of the node's result.
Value* merge_heads(const Node& node, Builder& build, Value* result);
double default_scale(int64_t head_size);

// The result is a mean of the values, and scores that would overflow count as its reach.
Magnitude of_fused_attention(const Estimate& estimate);

}  // namespace onnxfit
