// A second model that can be edited apart from the first.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

// It shares the weights' bytes, and has the same names and facts.
Model copy_of(const Model& model);

}  // namespace onnxfit
