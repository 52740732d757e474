// Lowers the Attention form to a fused operator that never builds the scores.
#pragma once

#include "ops/forms/forms.h"
#include "raise/spellings.h"
#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// The oldest in which the fallback of onnxfit's attention can be spelled.
inline constexpr int kOpsetOfFallback = 12;

// What onnxfit's own kernels take.
FusedAttention own_attention();

// Uses the first of `forms` that suits. One that the model already had is left as it was.
void fuse_attention(const Context& context, const Spellings& spellings,
                    const std::vector<FusedAttention>& forms, int64_t max_elements,
                    const std::function<bool(const Attention&)>& gets_program);

// The operator that the form was raised from, where that takes it; else null.
Value* as_original_operator(const Node& form, Builder& build, const Target& target);

}  // namespace onnxfit
