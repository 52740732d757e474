// Formulas as text.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "sym/expr.h"

namespace onnxfit {
namespace {

// Shared subexpressions would make the full text of a deep formula exponentially long.
constexpr int kMaxPrintedDepth = 6;

std::string print(Expr expr, int depth);

std::string bracketed(Expr expr, int depth) {
  const bool plain = expr.constant() || expr.is_symbol();
  return plain ? print(expr, depth) : "(" + print(expr, depth) + ")";
}

std::string print(const Atom& atom, bool alone, int depth) {
  if (atom.kind == Atom::Kind::kSymbol) return atom.name;
  if (++depth > kMaxPrintedDepth) return "...";
  if (atom.kind == Atom::Kind::kFloorDiv) {
    const std::string text = bracketed(atom.left, depth) + "//" + bracketed(atom.right, depth);
    return alone ? text : "(" + text + ")";
  }
  return fmt::format("{}({}, {})", atom.kind == Atom::Kind::kMin ? "min" : "max", print(atom.left, depth),
                     print(atom.right, depth));
}

std::string print(Expr expr, int depth) {
  if (const auto value = expr.constant()) return std::to_string(*value);
  std::string text;
  for (const Term& term : expr.terms()) {
    const bool negative = term.coefficient < 0;
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    std::vector<std::string> factors;
    for (const Atom* atom : term.atoms) {
      factors.push_back(print(*atom, term.atoms.size() == 1 && term.coefficient == 1, depth));
    }
    std::ranges::sort(factors);
    if (magnitude != "1" || factors.empty()) factors.insert(factors.begin(), magnitude);
    if (!text.empty()) text += negative ? " - " : " + ";
    if (text.empty() && negative) text += "-";
    text += fmt::format("{}", fmt::join(factors, "*"));
  }
  return text;
}

}  // namespace

std::string Expr::str() const { return print(*this, 0); }

std::string to_string(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Expr dim : shape) dims.push_back(dim.str());
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

}  // namespace onnxfit
