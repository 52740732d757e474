// The operands and attributes that an operator's rules were written for. A node with any other is opaque.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxfit {

// The newest version of a domain whose operators the rules were checked against; 0 for an unknown domain.
int newest_opset(std::string_view domain);

struct Coverage {
  // From a text such as "Pad(4) mode=constant|edge" or "TopK(2->2) axis largest sorted": the name; the most
  // inputs and outputs, 1 unless given and N for any number; then each attribute, perhaps with its values.
  explicit Coverage(std::string_view text);

  // What the node has that is not covered, continuing its name.
  std::optional<std::string> gap(const Node& node) const;

  std::string op;
  size_t inputs = 1, outputs = 1;
  std::map<std::string, std::vector<std::string>, std::less<>> attributes;  // no values for any
};

}  // namespace onnxfit
