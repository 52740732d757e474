// Replaces attention by a fused operator that never builds the scores.
#pragma once

#include <functional>
#include <vector>

#include "rewrite/attention_match.h"
#include "rewrite/record.h"
#include "target/target.h"

namespace onnxfit {

struct AttentionPolicy {
  std::vector<FusedAttention> forms;           // in order of preference
  std::function<bool(const Value&)> is_large;  // a form that is not faster is used only for such scores
  int64_t max_elements = 0;
};

// What onnxfit's own kernels take.
FusedAttention own_attention();

bool would_fuse_attention(const Model& model, const Graph& graph, Domain& domain,
                          const AttentionPolicy& policy);
std::vector<RewriteRecord> fuse_attention(Model& model, Domain& domain, Graph& graph,
                                          const AttentionPolicy& policy);

// Spells out the operators that hide a large tensor, or that one of the policy's forms does better.
bool expose_attention(Model& model, Domain& domain, Graph& graph, const AttentionPolicy& policy);

}  // namespace onnxfit
