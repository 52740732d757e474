// Keeps large tensors on the device where its provider lacks a kernel.
#pragma once

#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// Spells such a node out, or computes it in float32.
void bridge_device_gaps(const Context& context, const Target& target);

// The large nodes that the host will run all the same, each with the reason.
std::vector<std::string> left_to_the_host(const Model& model, const Domain& domain, const Target& target);

}  // namespace onnxfit
