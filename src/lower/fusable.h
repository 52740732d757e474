// Spells attention as a runtime that fuses it by itself expects it.
#pragma once

#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// Drops the model's own spelling of large attention, and pads heads of a size that has no kernel with zeros.
// `pads_all` pads those of small attention too.
void make_attention_fusable(const Context& context, const Target& target, bool pads_all);

}  // namespace onnxfit
