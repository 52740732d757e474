// How an operator's rule says what one element of its result is, in the steps of a fused kernel's program.
#pragma once

#include <functional>

#include "ops/infer.h"
#include "program/steps.h"

namespace onnxfit {

using program::Op;
using Scalar = program::Id;

// Thrown by a rule for a node that no program can compute.
struct NotExpressible {};

// An index is a formula of sizes and of positions, which only the implementation can make.
class Evaluation {
 public:
  // One of the ranges that an axis is divided into.
  struct Piece {
    Expr length;
    std::function<Scalar(Expr position)> value;  // the position counts from the start of the range
  };

  Evaluation(const Node& node, size_t output, const Shape& index, Domain& domain)
      : node(node), output(output), index(index), domain(domain) {}
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  virtual ~Evaluation() = default;

  virtual Scalar read(size_t input, const Shape& at) = 0;
  virtual Scalar apply(Op op, std::vector<Scalar> operands) = 0;
  virtual Scalar real(double value) = 0;
  virtual Scalar integer(Expr formula) = 0;
  // The integer as a position, which is below `extent` wherever the result matters.
  virtual Expr position(Scalar integer, Expr extent) = 0;
  // The index of the same element in a tensor of another shape.
  virtual Shape reshaped(const Shape& at, const Shape& from, const Shape& to) = 0;
  // The value of the piece that holds the position. The others read nothing.
  virtual Scalar piecewise(Expr position, const std::vector<Piece>& pieces) = 0;
  // Folds `value` over the axes of the first operand from `first_axis` on. The others are as in `at`.
  virtual Scalar reduce(Op op, const Shape& at, int first_axis,
                        const std::function<Scalar(const Shape&)>& value) = 0;

  const Value& result() const { return *node.outputs[output]; }
  // An operand that is broadcast to the result.
  Scalar operand(size_t input);
  // The same with the rounding of its type, for a function that is not continuous.
  Scalar exact_operand(size_t input) { return confined(operand(input), node.inputs[input]->type()); }
  // Rounded or wrapped around to fit the type.
  Scalar confined(Scalar value, DataType type);
  Scalar number(double value, DataType type);
  Scalar select(Scalar condition, Scalar a, Scalar b) { return apply(Op::kSelect, {condition, a, b}); }
  Scalar negation(Scalar truth) { return apply(Op::kSame, {truth, integer(0)}); }
  // Counts a negative index from the end.
  Expr looked_up(Scalar value, Expr extent);

  const Node& node;
  size_t output;
  const Shape& index;  // in the result
  Domain& domain;
};

// The rule of an operator that applies one step to its floating operands.
template <Op kOp>
Scalar real_element(Evaluation& at) {
  if (!is_floating(at.result().type())) throw NotExpressible();
  constexpr bool kJumps = kOp == Op::kFloor || kOp == Op::kCeil || kOp == Op::kRound;
  std::vector<Scalar> operands;
  for (size_t i = 0; i < at.node.inputs.size(); ++i)
    operands.push_back(kJumps ? at.exact_operand(i) : at.operand(i));
  return at.apply(kOp, operands);
}

// That of one whose `stretches` say all.
Scalar stretched_element(Evaluation& at);

}  // namespace onnxfit
