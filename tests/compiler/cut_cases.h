// A small model for each way in which an operator is cut.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace onnxfit {

// The last node is the one under test; all that it reads is computed in tiles too. A, B and C are dynamic.
struct Case {
  const char* inputs;
  const char* body;
  int least_modes;
  int opset = 18;
  const char* outputs = "float y";
};

using Sizes = std::map<char, int64_t>;

const std::vector<Case>& cut_cases();

// In ONNX's text syntax. `fixed`, if given, makes the shapes static.
std::string model_text(const Case& one, const Sizes* fixed = nullptr);

}  // namespace onnxfit
