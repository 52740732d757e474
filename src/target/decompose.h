// Spells out, in operators that a parser takes, those that it refuses.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"
#include "target/target.h"

namespace onnxfit {

// Needs the model's facts, and leaves them to be inferred again. Results keep their names.
// Returns how many nodes of each operator it replaced.
std::map<std::string, int64_t> decompose_refused(Model& model, const Target& target);

}  // namespace onnxfit
