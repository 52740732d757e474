// A WebGPU kernel binds each of its operands and results, and can bind only a few.
#pragma once

#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// Makes a Concat of too many a tree of them, and spells out any other such node.
void narrow_wide_nodes(const Context& context, const Target& target);

}  // namespace onnxfit
