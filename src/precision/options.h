// What the user asked of a conversion to 16 bits.
#pragma once

#include <string>
#include <vector>

#include "analysis/magnitudes.h"

namespace onnxfit {

struct PrecisionOptions {
  DataType type = DataType::kFloat16;
  bool convert_io = false;  // the model's inputs and outputs change type too
  // These stay in float32: nodes by their name, their result's or a weight's, and operators. `*` is any text.
  std::vector<std::string> keep_nodes, keep_ops;
  Observations observed;  // in a run on the user's inputs
};

}  // namespace onnxfit
