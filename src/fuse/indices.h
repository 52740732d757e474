// The arithmetic of indices. An index is linear in positions, each of which is a step with a known extent. So
// most of the divisions that a chain of layouts seems to need can be seen to cancel.
#pragma once

#include <map>

#include "fuse/writer.h"

namespace onnxfit {

struct LinearForm {
  std::vector<std::pair<Expr, Expr>> strides;  // by position
  Expr offset;

  Expr stride_of(Expr position) const;
};

class Indices {
 public:
  explicit Indices(Writer& writer) : writer_(writer) {}

  Expr position(Scalar step, Expr extent);
  Expr flatten(const Shape& index, const Shape& shape) const;
  Shape unflatten(Expr flat, const Shape& shape);
  LinearForm linear(Expr index) const;

 private:
  struct Division {
    Expr quotient, remainder;
  };
  struct Made {
    Expr dividend, divisor;
    Division parts;
  };

  Division divide(Expr index, Expr divisor);
  Division split(Expr index, Expr divisor) const;
  std::optional<Expr> largest(Expr index) const;
  bool is_below(Expr index, Expr bound) const;

  Writer& writer_;
  std::map<Scalar, Shape> names_;
  std::unordered_map<Expr, Expr> extents_;
  std::vector<Made> divisions_;
};

}  // namespace onnxfit
