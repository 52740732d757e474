// Lowers to standard operators: the forms that nothing fused, and what a parser refuses.
#pragma once

#include "raise/spellings.h"
#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// Afterwards no form is left. Each gets its old spelling back, unless that is an operator which the target
// refuses, or which hides or makes a large tensor and cannot be cut.
void lower_forms(const Context& context, Spellings& spellings, const Target& target);

// Runs `simplify`, and reports each refused node that it removes, since the model must then be written anew.
void note_removed_refusals(const Context& context, const Target& target,
                           const std::function<void()>& simplify);

// Returns whether anything was refused that has another spelling.
bool spell_out_refused(const Context& context, const Target& target);

// On CUDA a kernel takes its transposed copies outside the stream, and so cannot reuse what a node has freed.
void spell_out_transposing(const Context& context, const Target& target);

}  // namespace onnxfit
