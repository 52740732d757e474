// Collects the steps of a program, each once, and what the node must give it.
#pragma once

#include <map>
#include <unordered_map>

#include "ops/evaluation.h"
#include "program/program.h"

namespace onnxfit {

class Writer {
 public:
  // These throw NotExpressible for operands of the wrong class, an unknown type, or too many steps.
  Scalar add(program::Step step);
  Scalar apply(Op op, const std::vector<Scalar>& operands);
  Scalar real(double value);
  Scalar integer(Expr formula);
  Scalar load(Value* value, Scalar offset, Scalar guard);
  int operand(Value* value);
  program::Result result(const Value& value);

  // A symbol that stands for the step in formulas.
  Expr name(Scalar step);
  bool is_name(Expr symbol) const { return named_.contains(symbol); }
  // Adds the formula's symbols to the node's sizes.
  void note_sizes(Expr formula);

  const program::Step& step(Scalar id) const { return program_.steps.at(id); }
  const program::Trait& trait(Scalar id) const { return traits_.at(id); }
  std::optional<int64_t> constant(Scalar id) const;
  bool has_real_at_most(double bound) const;
  const Values& operands() const { return operands_; }
  const Shape& sizes() const { return sizes_; }
  program::Program& program() { return program_; }

 private:
  std::optional<Scalar> simplified(Op op, const std::vector<Scalar>& operands);
  bool holds_exactly(Op rounding, Scalar value) const;
  Scalar integer(const Atom& atom);

  program::Program program_;
  std::vector<program::Trait> traits_;
  std::map<program::Step, Scalar> known_;
  std::unordered_map<Expr, Scalar> named_;
  Values operands_;
  Shape sizes_;
};

}  // namespace onnxfit
