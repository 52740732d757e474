#include "sym/expr.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "support/arithmetic.h"
#include "sym/ranges.h"

namespace onnxfit {

struct Polynomial {
  std::vector<Term> terms;
  uint64_t hash = 0;
};

namespace {

// Real shape formulas stay far below these. They bound the work and the recursion on a hostile graph.
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxDegree = 64;
constexpr int kMaxDepth = 400;

uint64_t mix(uint64_t seed, uint64_t value) {
  seed = (seed ^ value) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  return seed ^ (seed >> 29);
}

struct ByStructure {
  size_t operator()(const Polynomial& p) const { return p.hash; }
  size_t operator()(const Atom& a) const { return a.hash; }
  bool operator()(const Polynomial& a, const Polynomial& b) const { return a.terms == b.terms; }
  bool operator()(const Atom& a, const Atom& b) const {
    return a.kind == b.kind && a.left == b.left && a.right == b.right && a.name == b.name &&
           a.least == b.least;
  }
};

// Interned objects live as long as the process, so an Expr is a plain pointer that any thread may hold.
template <typename T>
const T& intern(T object) {
  static std::mutex mutex;
  static auto& table = *new std::unordered_set<T, ByStructure, ByStructure>;
  const std::lock_guard lock(mutex);
  return *table.insert(std::move(object)).first;
}

bool atom_before(const Atom* a, const Atom* b) { return a->hash < b->hash; }

// Graded lexicographic order, which long division needs.
bool term_before(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_before);
}

const Polynomial& canonical(std::vector<Term> terms) {
  std::ranges::sort(terms, term_before);
  Polynomial result;
  for (Term& term : terms) {
    if (!result.terms.empty() && result.terms.back().atoms == term.atoms) {
      result.terms.back().coefficient = checked_add(result.terms.back().coefficient, term.coefficient);
    } else {
      result.terms.push_back(std::move(term));
    }
  }
  std::erase_if(result.terms, [](const Term& term) { return term.coefficient == 0; });
  for (const Term& term : result.terms) {
    if (result.terms.size() > kMaxTerms || term.atoms.size() > kMaxDegree) {
      throw FormulaTooLarge("a shape formula has over {} terms or a degree over {}", kMaxTerms, kMaxDegree);
    }
    result.hash = mix(result.hash, term.coefficient);
    for (const Atom* atom : term.atoms) result.hash = mix(result.hash, atom->hash);
  }
  return intern(std::move(result));
}

const Polynomial& constant_polynomial(int64_t value) {
  thread_local std::array<const Polynomial*, 1024> small = {};
  const uint64_t slot = static_cast<uint64_t>(value) + 8;
  if (slot >= small.size()) return canonical({{value, {}}});
  if (small[slot] == nullptr) small[slot] = &canonical({{value, {}}});
  return *small[slot];
}

int depth_of(Expr expr) {
  int depth = 0;
  for (const Term& term : expr.terms()) {
    for (const Atom* atom : term.atoms) depth = std::max(depth, atom->depth);
  }
  return depth;
}

Expr make_atom(Atom::Kind kind, Expr left, Expr right) {
  const int depth = 1 + std::max(depth_of(left), depth_of(right));
  if (depth > kMaxDepth) throw FormulaTooLarge("a shape formula is nested over {} deep", kMaxDepth);
  const uint64_t hash = mix(mix(static_cast<uint64_t>(kind), left.hash()), right.hash());
  return Expr::of(&intern(Atom{kind, left, right, {}, 0, hash, depth}));
}

Expr floor_div_by_constant(Expr a, int64_t divisor) {
  // Whole multiples of the divisor come out; the constant that stays is reduced to [0, divisor).
  std::vector<Term> outside;
  std::vector<Term> inside;
  int64_t offset = 0;
  int64_t common = divisor;
  for (const Term& term : a.terms()) {
    if (term.atoms.empty()) {
      outside.push_back({onnxfit::floor_div(term.coefficient, divisor), {}});
      offset = (term.coefficient % divisor + (term.coefficient % divisor < 0 ? divisor : 0));
    } else if (term.coefficient % divisor == 0) {
      outside.push_back({term.coefficient / divisor, term.atoms});
    } else {
      inside.push_back(term);
      common = std::gcd(common, term.coefficient);
    }
  }
  const Expr whole = Expr::of(std::move(outside));
  if (inside.empty()) return whole;
  for (Term& term : inside) term.coefficient /= common;
  const Expr rest = Expr::of(std::move(inside));
  offset /= common;
  divisor /= common;
  const Atom* nested = rest.atom();
  if (nested != nullptr && nested->kind == Atom::Kind::kFloorDiv && nested->right.constant()) {
    return whole + floor_div(nested->left + nested->right * offset, nested->right * divisor);
  }
  return whole + make_atom(Atom::Kind::kFloorDiv, rest + offset, divisor);
}

Expr extremum(Atom::Kind kind, Expr a, Expr b) {
  if (a.hash() > b.hash()) std::swap(a, b);
  if (always_at_most(a, b)) return kind == Atom::Kind::kMin ? a : b;
  if (always_at_most(b, a)) return kind == Atom::Kind::kMin ? b : a;
  return make_atom(kind, a, b);
}

}  // namespace

Expr::Expr(int64_t value) : polynomial_(&constant_polynomial(value)) {}

Expr Expr::symbol(const std::string& name, int64_t least) {
  uint64_t hash = mix(1, least);
  for (const char letter : name) hash = mix(hash, static_cast<unsigned char>(letter));
  return of(&intern(Atom{Atom::Kind::kSymbol, 0, 0, name, least, hash, 0}));
}

Expr Expr::of(const Atom* atom) { return of({Term{1, {atom}}}); }
Expr Expr::of(std::vector<Term> terms) { return Expr(canonical(std::move(terms))); }
std::span<const Term> Expr::terms() const { return polynomial_->terms; }
uint64_t Expr::hash() const { return polynomial_->hash; }
bool Expr::is_symbol() const { return atom() != nullptr && atom()->kind == Atom::Kind::kSymbol; }

std::optional<int64_t> Expr::constant() const {
  if (terms().empty()) return 0;
  return terms()[0].atoms.empty() ? std::optional(terms()[0].coefficient) : std::nullopt;
}

const Atom* Expr::atom() const {
  const bool single = terms().size() == 1 && terms()[0].coefficient == 1 && terms()[0].atoms.size() == 1;
  return single ? terms()[0].atoms[0] : nullptr;
}

int64_t Expr::content() const {
  int64_t common = 0;
  for (const Term& term : terms()) common = std::gcd(common, std::max(term.coefficient, -kUnbounded));
  return common;
}

Expr operator+(Expr a, Expr b) {
  if (a.terms().empty()) return b;
  if (b.terms().empty()) return a;
  if (const auto x = a.constant(), y = b.constant(); x && y) return checked_add(*x, *y);
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::of(std::move(terms));
}

Expr operator*(Expr a, Expr b) {
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  if (const auto x = a.constant(), y = b.constant(); x && y) return checked_mul(*x, *y);
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms), atom_before);
    }
  }
  return Expr::of(std::move(terms));
}

Expr operator-(Expr a) { return a * -1; }

Expr operator-(Expr a, Expr b) {
  if (a == b) return 0;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  for (const Term& term : b.terms()) terms.push_back({checked_mul(term.coefficient, -1), term.atoms});
  return Expr::of(std::move(terms));
}

Expr product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies());
}

std::optional<Expr> exact_div(Expr a, Expr b) {
  if (b.terms().empty()) return std::nullopt;
  if (a == b) return 1;
  if (b.constant() == 1) return a;
  if (b.constant() == -1) return -a;
  const Term& lead = b.terms().front();
  Expr quotient;
  while (!a.terms().empty()) {
    const Term& top = a.terms().front();
    if (top.coefficient < -kUnbounded || top.coefficient % lead.coefficient != 0 ||
        !std::ranges::includes(top.atoms, lead.atoms, atom_before)) {
      return std::nullopt;
    }
    Term step{top.coefficient / lead.coefficient, {}};
    std::ranges::set_difference(top.atoms, lead.atoms, std::back_inserter(step.atoms), atom_before);
    const Expr part = Expr::of({std::move(step)});
    quotient = quotient + part;
    a = a - part * b;
  }
  return quotient;
}

Expr floor_div(Expr a, Expr b) {
  if (const auto divisor = b.constant()) {
    if (*divisor <= 0) throw InternalError("{} was divided by {}", a.str(), *divisor);
    return *divisor == 1 ? a : floor_div_by_constant(a, *divisor);
  }
  // With b = c * p, a factor p of a cancels and leaves a division by the constant c.
  const int64_t content = b.content();
  if (const auto cancelled = exact_div(a, floor_div_by_constant(b, content))) {
    return floor_div(*cancelled, content);
  }
  return make_atom(Atom::Kind::kFloorDiv, a, b);
}

Expr ceil_div(Expr a, Expr b) { return floor_div(a + b - 1, b); }
Expr floor_mod(Expr a, Expr b) { return a - b * floor_div(a, b); }
Expr minimum(Expr a, Expr b) { return extremum(Atom::Kind::kMin, a, b); }
Expr maximum(Expr a, Expr b) { return extremum(Atom::Kind::kMax, a, b); }

Expr apply(Atom::Kind kind, Expr left, Expr right) {
  return kind == Atom::Kind::kFloorDiv ? floor_div(left, right) : extremum(kind, left, right);
}

Expr substitute(Expr expr, const std::function<Expr(Expr)>& replace) {
  std::unordered_map<const Atom*, Expr> done;
  const std::function<Expr(Expr)> rebuild = [&](Expr part) {
    Expr sum;
    for (const Term& term : part.terms()) {
      Expr value = term.coefficient;
      for (const Atom* atom : term.atoms) {
        if (!done.contains(atom)) {
          const bool is_symbol = atom->kind == Atom::Kind::kSymbol;
          done.emplace(atom, is_symbol ? replace(Expr::of(atom))
                                       : apply(atom->kind, rebuild(atom->left), rebuild(atom->right)));
        }
        value = value * done.at(atom);
      }
      sum = sum + value;
    }
    return sum;
  };
  return rebuild(expr);
}

std::vector<Expr> symbols_in(Expr expr) {
  std::vector<Expr> symbols;
  std::vector<Expr> pending = {expr};
  std::unordered_set<const Atom*> seen;
  while (!pending.empty()) {
    const Expr next = pending.back();
    pending.pop_back();
    for (const Term& term : next.terms()) {
      for (const Atom* atom : term.atoms) {
        if (!seen.insert(atom).second) continue;
        if (atom->kind == Atom::Kind::kSymbol) symbols.push_back(Expr::of(atom));
        pending.insert(pending.end(), {atom->left, atom->right});
      }
    }
  }
  return symbols;
}

}  // namespace onnxfit
