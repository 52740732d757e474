// Spells out, in operators that a parser takes, those that it refuses.
#pragma once

#include "ir/graph.h"
#include "profile/profile.h"
#include "rewrite/record.h"
#include "target/target.h"

namespace onnxfit {

// Needs the model's facts, and keeps them up to date.
std::vector<RewriteRecord> decompose_refused(Model& model, const Profile& profile, const Target& target);

}  // namespace onnxfit
