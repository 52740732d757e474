// Exact integer expressions over the dimensions of a model's inputs.
//
// An Expr is an interned polynomial in canonical form, so equal formulas are equal pointers. Its variables
// are atoms: symbols, and the operations that a polynomial cannot express. Simplification here holds for
// every value of the symbols; what depends on a profile is in sym/ranges.h.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/error.h"

namespace onnxfit {

struct Atom;
struct Polynomial;

struct Term {
  int64_t coefficient;
  std::vector<const Atom*> atoms;  // sorted, repeated for powers; none in the constant term
  bool operator==(const Term&) const = default;
};

class Expr {
 public:
  Expr(int64_t value = 0);  // NOLINT(google-explicit-constructor): constants mix freely with formulas

  // Symbols of the same name and least value are one symbol. `least` holds under any profile.
  static Expr symbol(const std::string& name, int64_t least);
  static Expr of(const Atom* atom);
  static Expr of(std::vector<Term> terms);

  std::span<const Term> terms() const;  // the constant term, if any, is last
  std::optional<int64_t> constant() const;
  const Atom* atom() const;  // null unless the expression is exactly one atom
  bool is_symbol() const;
  int64_t content() const;  // the greatest common divisor of the coefficients
  uint64_t hash() const;    // from the structure alone, so that no order depends on addresses
  std::string str() const;

  bool operator==(const Expr&) const = default;

 private:
  explicit Expr(const Polynomial& polynomial) : polynomial_(&polynomial) {}
  const Polynomial* polynomial_;
};

struct Atom {
  enum class Kind { kSymbol, kFloorDiv, kMin, kMax };
  Kind kind;
  Expr left, right;
  std::string name;
  int64_t least = 0;
  uint64_t hash = 0;
  int depth = 0;
};

class FormulaTooLarge : public InputError {
 public:
  using InputError::InputError;
};

// Arithmetic throws OverflowError when a coefficient passes 64 bits, and FormulaTooLarge past sane sizes.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator-(Expr a);

// The divisor must be positive.
Expr floor_div(Expr a, Expr b);
Expr ceil_div(Expr a, Expr b);
Expr floor_mod(Expr a, Expr b);
Expr minimum(Expr a, Expr b);
Expr maximum(Expr a, Expr b);
Expr product(std::span<const Expr> factors);

// a / b, if b divides a as a polynomial.
std::optional<Expr> exact_div(Expr a, Expr b);

// The operation of an atom other than a symbol, on new operands.
Expr apply(Atom::Kind kind, Expr left, Expr right);

// Replaces each symbol by what `replace` returns for it.
Expr substitute(Expr expr, const std::function<Expr(Expr symbol)>& replace);
std::vector<Expr> symbols_in(Expr expr);

using Shape = std::vector<Expr>;
std::string to_string(const Shape& shape);  // "[batch, 8, height*width]"

}  // namespace onnxfit

template <>
struct std::hash<onnxfit::Expr> {
  size_t operator()(const onnxfit::Expr& expr) const { return expr.hash(); }
};
