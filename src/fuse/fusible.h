// Which values of a model a fused node can compute.
#pragma once

#include "fuse/lowering.h"

namespace onnxfit {

class Fusible {
 public:
  Fusible(Model& model, Domain& domain);

  // Null if no program can, or if a fallback could not hold the node.
  const Usage* usage(Value* value);
  // Whether a fallback can compute it from the node's sizes alone, and lose no order that it imposes.
  bool is_size(const Value* value) const { return sizes_.contains(value) || is_small_weight(value); }
  bool is_small_weight(const Value* value) const;
  // Whether a runtime computes it once, as it loads the model.
  bool is_constant(const Value* value) const { return constants_.contains(value) || is_constant_weight(*value, model); }
  // Whether a last bit of it may become a whole step of a quantisation, or it is part of an integer kernel.
  bool is_quantized(const Node& node) const;
  int64_t elements(const Value* value) const;

  Model& model;
  Domain& domain;

 private:
  std::optional<Usage> find_usage(Value& value);

  ValueSet sizes_, constants_;
  std::unordered_set<const Node*> before_quantization_;
  std::unordered_map<const Value*, std::optional<Usage>> usages_;
};

}  // namespace onnxfit
