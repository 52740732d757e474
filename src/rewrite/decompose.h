// Spells operators out in simpler ones.
#pragma once

#include <functional>

#include "ops/builder.h"
#include "ops/domain.h"

namespace onnxfit {

// Replaces the nodes that are `wanted`, where their operator has a simpler form, and tells `replaced` of
// each. Returns their operators' names.
std::vector<std::string> decompose(
    Model& model, Domain& domain, const std::function<bool(const Node&)>& wanted,
    const std::function<void(const Node&)>& replaced = [](const Node&) {});

}  // namespace onnxfit
