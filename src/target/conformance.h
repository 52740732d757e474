// What a target's parser would refuse in a model, apart from the sizes of its tensors.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "target/target.h"

namespace onnxfit {

struct Refusal {
  std::string op;
  std::string reason;  // continues the operator's name: "is not built in"
  std::string node;    // the first that is refused for this reason
  int64_t count = 1;
  std::string advice = {};
};

// These need the model's facts.
std::optional<std::string> refusal_of(const Node& node, const TensorRt& parser);
bool has_too_many_operands(const Node& node, const Target& target);
std::vector<Refusal> refusals(const Model& model, const Target& target);

std::string to_string(const Refusal& refusal);

}  // namespace onnxfit
