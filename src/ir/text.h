// The text form of a graph, with its symbolic shapes. docs/passes.md describes it.
#pragma once

#include <string>

#include "ir/graph.h"

namespace onnxfit {

std::string print(const Model& model);

}  // namespace onnxfit
