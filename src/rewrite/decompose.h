// Spells operators out in simpler ones.
#pragma once

#include <functional>

#include "ops/builder.h"
#include "ops/domain.h"
#include "rewrite/context.h"
#include "target/target.h"

namespace onnxfit {

// Replaces the nodes that are `wanted`, where their operator has a simpler form, and tells `replaced` of
// each. Returns their operators' names.
std::vector<std::string> decompose(
    Model& model, Domain& domain, const std::function<bool(const Node&)>& wanted,
    const std::function<void(const Node&)>& replaced = [](const Node&) {});

// Replaces the nodes that read, hide or give a large tensor, where that lets them be cut in more ways.
void open_large_nodes(const Context& context, const Target& target);

}  // namespace onnxfit
