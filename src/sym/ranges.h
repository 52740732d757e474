// What expressions can be when each symbol stays within a range.
#pragma once

#include <unordered_map>

#include "support/arithmetic.h"
#include "sym/expr.h"

namespace onnxfit {

// -kUnbounded and kUnbounded stand for no bound.
struct Interval {
  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;
  bool operator==(const Interval&) const = default;
};

// A value for each symbol.
class Point {
 public:
  void set(Expr symbol, int64_t value);
  // Saturates at kUnbounded, which is also the result when a symbol has no value.
  int64_t operator()(Expr expr) const;

 private:
  int64_t value_of(const Atom* atom) const;
  std::unordered_map<const Atom*, int64_t> symbols_;
  mutable std::unordered_map<const Atom*, int64_t> cache_;
};

// A symbol that was given no range may be anything from its least value upwards.
class Ranges {
 public:
  void set(Expr symbol, Interval range);

  // Sound for every point of the box, not only its corners. May be wider than the truth.
  Interval bounds(Expr expr) const;
  int64_t upper(Expr expr) const;
  int64_t lower(Expr expr) const { return -upper(-expr); }
  bool proves_at_most(Expr a, Expr b) const;

 private:
  Interval plain_bounds(Expr expr) const;
  Interval atom_bounds(const Atom* atom) const;
  int64_t relaxed_upper(Expr expr, int& effort) const;

  std::unordered_map<const Atom*, Interval> symbols_;
  mutable std::unordered_map<const Atom*, Interval> atoms_;
  mutable std::unordered_map<Expr, int64_t> uppers_;
};

// Whether a <= b for every value of the symbols.
bool always_at_most(Expr a, Expr b);

}  // namespace onnxfit
