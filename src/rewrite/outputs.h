// The changes to a model's outputs that the user asks for.
#pragma once

#include "ir/graph.h"
#include "profile/named.h"
#include "rewrite/record.h"

namespace onnxfit {

// A sliced output keeps its name. Its record's `tensor` is the new name of the whole.
// Throws InputError if a change does not suit the model.
std::vector<RewriteRecord> change_outputs(Model& model, const OutputChanges& changes);

}  // namespace onnxfit
