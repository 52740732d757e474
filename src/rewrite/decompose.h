// Spells operators out in simpler ones.
#pragma once

#include <functional>

#include "ops/domain.h"
#include "profile/profile.h"
#include "rewrite/record.h"
#include "target/target.h"

namespace onnxfit {

// Replaces the nodes that are `wanted`, where their operator has a simpler form. Returns their operators'
// names.
std::vector<std::string> decompose(Model& model, Domain& domain,
                                   const std::function<bool(const Node&)>& wanted);

// Those that the target's parser refuses.
std::vector<RewriteRecord> decompose_refused(Model& model, const Profile& profile, const Target& target);

}  // namespace onnxfit
