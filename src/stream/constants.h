// What follows from weights alone, and so would be computed once as a runtime loads the model.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace onnxfit {

class Constants {
 public:
  explicit Constants(const Model& model);

  bool contains(const Value* value) const { return origins_.contains(value); }
  bool computes(const Node& node) const { return node.output() != nullptr && contains(node.output()); }
  // The weights from which the value follows, or the value itself. None if it is not constant, and
  // perhaps not all if it is not near.
  const std::vector<Value*>& origins(const Value* value) const;
  // Whether the value is a weight, or a few plain operators away from its origins, which can be repeated.
  bool is_near(const Value* value) const;

 private:
  std::unordered_map<const Value*, std::vector<Value*>> origins_;
  std::unordered_map<const Value*, int> steps_;
};

}  // namespace onnxfit
