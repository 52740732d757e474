// What expressions can be when each symbol stays within a range.
#pragma once

#include <unordered_map>
#include <vector>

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

  // Sound for every point of the box, not only its corners. Exact for a formula of one symbol whose range is
  // not very long; otherwise it may be wider than the truth.
  Interval bounds(Expr expr) const;
  int64_t upper(Expr expr) const;
  int64_t lower(Expr expr) const { return -upper(-expr); }
  bool proves_at_most(Expr a, Expr b) const;

 private:
  // A formula's value at each point of its one symbol's range. One value for a constant; none if it has no
  // table.
  struct Table {
    const Atom* symbol = nullptr;
    std::vector<int64_t> values;
  };
  Table table_of(Expr expr) const;
  const Table& table_of(const Atom* atom) const;
  template <typename Operation>
  static void combine(Table& into, const Table& other, Operation operation);

  Interval plain_bounds(Expr expr) const;
  int64_t upper_of_product(Expr factor, Expr rest) const;
  Interval atom_bounds(const Atom* atom) const;
  int64_t relaxed_upper(Expr expr, int& effort) const;

  std::unordered_map<const Atom*, Interval> symbols_;
  mutable std::unordered_map<const Atom*, Interval> atoms_;
  mutable std::unordered_map<Expr, int64_t> uppers_;
  mutable std::unordered_map<const Atom*, Table> tables_;
  mutable size_t tabulated_ = 0;
};

// Whether the formula is, or chooses, a quotient by a size. Times that size, it is less than its bounds
// suggest.
bool is_quotient(Expr expr);

// Whether a <= b for every value of the symbols.
bool always_at_most(Expr a, Expr b);

}  // namespace onnxfit
