// The nodes that the user named to stay in float32.
#pragma once

#include "precision/options.h"
#include "raise/spellings.h"

namespace onnxfit {

// A form is kept if any node of its spelling is. Throws InputError if a name matches nothing.
std::unordered_set<const Node*> kept_nodes(const Model& model, const Spellings& spellings,
                                           const PrecisionOptions& options);

}  // namespace onnxfit
