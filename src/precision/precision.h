// Converts a float32 model to float16 or bfloat16, except where that would overflow or lose too much.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "rewrite/record.h"

namespace onnxfit {

struct PrecisionOptions {
  DataType type = DataType::kFloat16;
  bool convert_io = false;  // the model's inputs and outputs change type too
  std::vector<std::string>
      keep_nodes;  // stay in float32, by their name, their result's or a weight's; `*` is any text
  std::vector<std::string> keep_ops;  // likewise, by operator type
};

// Needs fresh facts, and keeps their types up to date. Weights are converted when they are read.
std::vector<RewriteRecord> lower_precision(Model& model, const PrecisionOptions& options);

}  // namespace onnxfit
