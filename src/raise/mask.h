// Reads the masks before a softmax, from the last one applied to the first.
#pragma once

#include "raise/matchers.h"

namespace onnxfit {

// Exporters' chains between two products are shorter than this.
inline constexpr int kMaxChain = 16;

// Those that only ask for the shape or the type do not count. None for an output of the graph.
std::vector<const Node*> data_readers(const Value* value, const Uses& uses);

bool is_softmax_of_rows(const Node* node, Domain& domain);
// The weights in Where(IsNaN(weights), 0, weights), or null.
Value* weights_without_nan(Value* value);

class MaskReading {
 public:
  // Gives an operand the shape that the form wants. It was applied to scores of the other shape.
  using Arrange = std::function<Value*(Value*, const Shape&)>;

  struct Operand {
    Value* value;
    Shape scores;
    bool is_bias;
    bool keeps_if = true;
  };

  // The scores that the node masks, or null unless one Mask can say what it and the later ones do together.
  Value* take(const Node& node);

  bool is_empty() const { return operands_.empty() && !causal_; }
  std::vector<Operand> operands() const;
  Mask emit(Builder& build, const Arrange& arrange) const;

  bool zeroes = false;

 private:
  std::vector<Operand> operands_;
  double fill_ = -INFINITY;
  bool causal_ = false;
  bool has_soft_triangle_ = false;  // an operand hides the later keys, by a finite number
};

}  // namespace onnxfit
