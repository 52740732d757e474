// Gives a model's inputs their facts, with a symbol for each size that the profile lets vary.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"
#include "profile/profile.h"

namespace onnxfit {

// `pattern` may hold one `*`.
bool matches(std::string_view pattern, std::string_view name);

// The key of `shapes` that covers an input: its own name, or else one with a `*` that matches. Null if none.
const std::string* profile_entry(const InputShapes& shapes, const std::string& input);

// Throws InputError if the profile does not suit the inputs.
void bind_inputs(Graph& graph, const Profile& profile, Domain& domain);

}  // namespace onnxfit
