#include "sym/ranges.h"

#include <algorithm>
#include <numeric>

namespace onnxfit {
namespace {

// Substitutions tried for one bound. Running out only makes the bound wider.
constexpr int kEffort = 48;
// Longer ranges are bounded by reasoning alone, and the tables are dropped when they hold too many numbers.
constexpr int64_t kMaxTableLength = 4096;
constexpr size_t kMaxTabulated = size_t{1} << 21;
// No sum or product of two such numbers overflows.
constexpr int64_t kMaxTableEntry = int64_t{1} << 31;

bool is_infinite(int64_t value) { return value == kUnbounded || value <= -kUnbounded; }

int64_t extended_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!is_infinite(a) && !is_infinite(b) && !__builtin_mul_overflow(a, b, &product) &&
      !is_infinite(product)) {
    return product;
  }
  return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
}

// `safe` is the infinity that wins where the two meet.
int64_t extended_add(int64_t a, int64_t b, int64_t safe) {
  if (a == safe || b == safe) return safe;
  if (is_infinite(a)) return a;
  if (is_infinite(b)) return b;
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? -kUnbounded : kUnbounded;
  return std::max(sum, -kUnbounded);
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] = std::minmax({extended_mul(a.low, b.low), extended_mul(a.low, b.high),
                                        extended_mul(a.high, b.low), extended_mul(a.high, b.high)});
  return {low, high};
}

int64_t extended_div(int64_t a, int64_t b) {
  return is_infinite(a) ? a : floor_div(a, std::max<int64_t>(b, 1));
}

bool is_quotient_atom(const Atom* atom) {
  if (atom->kind == Atom::Kind::kSymbol) return false;
  return atom->kind == Atom::Kind::kFloorDiv ? !atom->right.constant()
                                             : is_quotient(atom->left) || is_quotient(atom->right);
}

// A sum of products of sizes, all with one sign, has its bounds at the corners.
bool is_monotone(Expr expr) {
  const auto is_size = [](const Atom* atom) { return atom->kind == Atom::Kind::kSymbol && atom->least >= 0; };
  const bool rises = expr.terms().front().coefficient > 0;
  return std::ranges::all_of(expr.terms(), [&](const Term& term) {
    return term.atoms.empty() ||
           ((term.coefficient > 0) == rises && std::ranges::all_of(term.atoms, is_size));
  });
}

// Of the atoms that can be replaced by a simpler bound, the one that hides the most structure.
const Term* deepest_relaxable(Expr expr) {
  const Term* deepest = nullptr;
  for (const Term& term : expr.terms()) {
    if (term.atoms.size() != 1) continue;
    const Atom* atom = term.atoms[0];
    if (atom->kind == Atom::Kind::kSymbol) continue;
    if (atom->kind == Atom::Kind::kFloorDiv && !atom->right.constant()) continue;
    if (deepest == nullptr || atom->depth > deepest->atoms[0]->depth) deepest = &term;
  }
  return deepest;
}

// The formula as a product of two, the first in the symbols of one atom alone. A tile's length times another
// dimension is stored multiplied out, where the ends of the tile no longer cancel.
std::optional<std::pair<Expr, Expr>> separated(Expr expr) {
  const Term& lead = expr.terms().front();
  if (lead.atoms.size() < 2) return std::nullopt;
  const std::vector<Expr> symbols = symbols_in(Expr::of(lead.atoms.front()));
  const auto split = [&](const Term& term) {
    std::pair<Term, std::vector<const Atom*>> parts{{term.coefficient, {}}, {}};
    for (const Atom* atom : term.atoms)
      (symbols_in(Expr::of(atom)) == symbols ? parts.first.atoms : parts.second).push_back(atom);
    return parts;
  };
  const std::vector<const Atom*> others = split(lead).second;
  if (others.empty()) return std::nullopt;
  std::vector<Term> terms;
  for (const Term& term : expr.terms()) {
    if (auto [own, rest] = split(term); rest == others) terms.push_back(std::move(own));
  }
  const Expr multiple = Expr::of(std::move(terms));
  const Expr first = floor_div(multiple, multiple.content());
  const std::optional<Expr> second = exact_div(expr, first);
  return second ? std::optional(std::pair(first, *second)) : std::nullopt;
}

}  // namespace

void Point::set(Expr symbol, int64_t value) {
  if (!symbols_.insert_or_assign(symbol.atom(), value).second) cache_.clear();
}

int64_t Point::operator()(Expr expr) const {
  int64_t sum = 0;
  for (const Term& term : expr.terms()) {
    int64_t value = term.coefficient;
    for (const Atom* atom : term.atoms) {
      const int64_t factor = value_of(atom);
      if (factor == kUnbounded) return kUnbounded;
      value = extended_mul(value, factor);
    }
    sum = extended_add(sum, value, kUnbounded);
  }
  return sum;
}

int64_t Point::value_of(const Atom* atom) const {
  if (atom->kind == Atom::Kind::kSymbol) {
    const auto found = symbols_.find(atom);
    return found == symbols_.end() ? kUnbounded : found->second;
  }
  if (const auto found = cache_.find(atom); found != cache_.end()) return found->second;
  const int64_t left = (*this)(atom->left);
  const int64_t right = (*this)(atom->right);
  int64_t value = atom->kind == Atom::Kind::kMin ? std::min(left, right) : std::max(left, right);
  if (atom->kind == Atom::Kind::kFloorDiv) value = right == kUnbounded ? right : extended_div(left, right);
  return cache_[atom] = value;
}

void Ranges::set(Expr symbol, Interval range) {
  if (symbols_.insert_or_assign(symbol.atom(), range).second) return;
  atoms_.clear();
  uppers_.clear();
  tables_.clear();
}

Interval Ranges::bounds(Expr expr) const {
  if (const auto value = expr.constant()) return {*value, *value};
  return {lower(expr), upper(expr)};
}

int64_t Ranges::upper(Expr expr) const {
  if (const auto value = expr.constant()) return *value;
  if (const auto found = uppers_.find(expr); found != uppers_.end()) return found->second;
  if (is_monotone(expr)) return uppers_[expr] = plain_bounds(expr).high;
  if (tabulated_ > kMaxTabulated) {
    tables_.clear();
    tabulated_ = 0;
  }
  if (const Table table = table_of(expr); !table.values.empty())
    return uppers_[expr] = std::ranges::max(table.values);
  int effort = kEffort;
  // One term has no parts that could cancel.
  const bool single = expr.terms().size() == 1 || (expr.terms().size() == 2 && expr.terms()[1].atoms.empty());
  if (const auto factors = single ? std::nullopt : separated(expr)) {
    const int64_t apart = multiply(bounds(factors->first), bounds(factors->second)).high;
    // A quotient cancels against a size in the other factor.
    const bool trades_off = std::ranges::any_of(expr.terms().front().atoms, is_quotient_atom);
    return uppers_[expr] = trades_off ? std::min(apart, plain_bounds(expr).high) : apart;
  }
  const int64_t bound = single ? plain_bounds(expr).high : relaxed_upper(expr, effort);
  return uppers_[expr] = bound;
}

bool Ranges::proves_at_most(Expr a, Expr b) const {
  if (const auto x = a.constant(), y = b.constant(); x && y) return *x <= *y;
  const Interval first = plain_bounds(a);
  const Interval second = plain_bounds(b);
  if (a == b || (first.high <= second.low && !is_infinite(first.high))) return true;
  if (first.low > second.high) return false;
  try {
    return upper(a - b) <= 0;
  } catch (const OverflowError&) {
    return false;
  }
}

template <typename Operation>
void Ranges::combine(Table& into, const Table& other, Operation operation) {
  const bool has_two_symbols =
      into.symbol != nullptr && other.symbol != nullptr && into.symbol != other.symbol;
  if (into.values.empty() || other.values.empty() || has_two_symbols) return into.values.clear();
  if (into.symbol == nullptr) into = {other.symbol, std::vector(other.values.size(), into.values.front())};
  const size_t stride = other.symbol != nullptr ? 1 : 0;
  bool is_small = true;
  for (size_t i = 0; i < into.values.size(); ++i) {
    into.values[i] = operation(into.values[i], other.values[i * stride]);
    is_small &= std::abs(into.values[i]) <= kMaxTableEntry;
  }
  if (!is_small) into.values.clear();
}

Ranges::Table Ranges::table_of(Expr expr) const {
  Table sum{nullptr, {0}};
  for (const Term& term : expr.terms()) {
    if (sum.values.empty() || term.coefficient > kMaxTableEntry || term.coefficient < -kMaxTableEntry)
      return {};
    Table product{nullptr, {term.coefficient}};
    for (const Atom* atom : term.atoms) combine(product, table_of(atom), std::multiplies());
    combine(sum, product, std::plus());
  }
  return sum;
}

const Ranges::Table& Ranges::table_of(const Atom* atom) const {
  if (const auto found = tables_.find(atom); found != tables_.end()) return found->second;
  Table table;
  if (atom->kind == Atom::Kind::kSymbol) {
    const auto [low, high] = atom_bounds(atom);
    if (0 <= low && low <= high && high <= kMaxTableEntry && high - low < kMaxTableLength) {
      table = {low < high ? atom : nullptr, std::vector<int64_t>(high - low + 1)};
      std::iota(table.values.begin(), table.values.end(), low);
    }
  } else if (table = table_of(atom->left); atom->kind == Atom::Kind::kFloorDiv) {
    combine(table, table_of(atom->right), extended_div);
  } else {
    const bool largest = atom->kind == Atom::Kind::kMax;
    combine(table, table_of(atom->right), [=](int64_t a, int64_t b) { return (a > b) == largest ? a : b; });
  }
  tabulated_ += table.values.capacity();
  return tables_[atom] = std::move(table);
}

Interval Ranges::plain_bounds(Expr expr) const {
  Interval sum{0, 0};
  for (const Term& term : expr.terms()) {
    const int64_t coefficient = std::max(term.coefficient, -kUnbounded);
    Interval value{coefficient, coefficient};
    for (const Atom* atom : term.atoms) value = multiply(value, atom_bounds(atom));
    const auto quotient = std::ranges::find_if(term.atoms, is_quotient_atom);
    if (term.atoms.size() > 1 && quotient != term.atoms.end() && value.low >= 0) {
      Term rest = term;
      rest.atoms.erase(rest.atoms.begin() + (quotient - term.atoms.begin()));
      if (const Expr others = Expr::of({rest}); lower(others) >= 0)
        value.high = std::min(value.high, upper_of_product(Expr::of(*quotient), others));
    }
    sum = {extended_add(sum.low, value.low, -kUnbounded), extended_add(sum.high, value.high, kUnbounded)};
  }
  return sum;
}

// `rest` is never negative.
int64_t Ranges::upper_of_product(Expr factor, Expr rest) const {
  const int64_t plain = multiply(bounds(factor), bounds(rest)).high;
  if (factor.terms().size() != 1 || !is_quotient(factor)) return plain;
  const Term& term = factor.terms().front();
  if (term.atoms.size() != 1 || term.coefficient < 0) return plain;
  const Atom& atom = *term.atoms.front();
  if (atom.kind == Atom::Kind::kFloorDiv) {
    const std::optional<Expr> times = exact_div(rest, atom.right);
    if (!times || lower(atom.right) < 1) return plain;
    return std::min(plain, extended_mul(multiply(bounds(atom.left), bounds(*times)).high, term.coefficient));
  }
  const int64_t left = upper_of_product(atom.left, rest);
  const int64_t right = upper_of_product(atom.right, rest);
  return extended_mul(atom.kind == Atom::Kind::kMin ? std::min(left, right) : std::max(left, right),
                      term.coefficient);
}

Interval Ranges::atom_bounds(const Atom* atom) const {
  if (atom->kind == Atom::Kind::kSymbol) {
    const auto found = symbols_.find(atom);
    return found == symbols_.end() ? Interval{atom->least, kUnbounded} : found->second;
  }
  if (const auto found = atoms_.find(atom); found != atoms_.end()) return found->second;
  if (const Table& table = table_of(atom); !table.values.empty()) {
    const auto [low, high] = std::ranges::minmax(table.values);
    return atoms_[atom] = {low, high};
  }
  const Interval a = bounds(atom->left);
  const Interval b = bounds(atom->right);
  Interval result{std::min(a.low, b.low), std::min(a.high, b.high)};
  if (atom->kind == Atom::Kind::kMax) result = {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (atom->kind == Atom::Kind::kFloorDiv) {
    result = {extended_div(a.low, a.low < 0 ? b.low : b.high),
              extended_div(a.high, a.high < 0 ? b.high : b.low)};
  }
  return atoms_[atom] = result;
}

// Intervals forget that n - 2*(n//2) has one n. Replacing atoms by their operands lets such terms cancel.
int64_t Ranges::relaxed_upper(Expr expr, int& effort) const {
  const Interval plain = plain_bounds(expr);
  const Term* term = deepest_relaxable(expr);
  if (term == nullptr || plain.low == plain.high || --effort < 0) return plain.high;
  const Atom* atom = term->atoms[0];
  const int64_t weight = term->coefficient;
  try {
    const Expr rest = expr - Expr::of({*term});
    if (const auto divisor = atom->right.constant(); divisor && atom->kind == Atom::Kind::kFloorDiv) {
      const Expr numerator = weight > 0 ? atom->left : atom->left - (*divisor - 1);
      return std::min(plain.high,
                      extended_div(relaxed_upper(rest * *divisor + numerator * weight, effort), *divisor));
    }
    // Either operand bounds a minimum from above; a maximum needs both.
    const bool either = (atom->kind == Atom::Kind::kMin) == (weight > 0);
    const Expr left = rest + atom->left * weight;
    const Expr right = rest + atom->right * weight;
    const bool left_first = left.terms().size() <= right.terms().size();
    const int64_t first = relaxed_upper(left_first ? left : right, effort);
    if (either ? first <= plain.low : first >= plain.high) return std::min(first, plain.high);
    const int64_t second = relaxed_upper(left_first ? right : left, effort);
    return std::min(plain.high, either ? std::min(first, second) : std::max(first, second));
  } catch (const OverflowError&) {
    return plain.high;
  }
}

bool is_quotient(Expr expr) {
  return expr.terms().size() == 1 && std::ranges::any_of(expr.terms().front().atoms, is_quotient_atom);
}

bool always_at_most(Expr a, Expr b) {
  thread_local const Ranges kAnything;
  return kAnything.proves_at_most(a, b);
}

}  // namespace onnxfit
