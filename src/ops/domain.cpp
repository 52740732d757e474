#include "ops/domain.h"

#include <algorithm>

namespace onnxfit {
namespace {

int complexity(Expr expr) {
  int total = 0;
  for (const Term& term : expr.terms()) {
    for (const Atom* atom : term.atoms) total += 1 + 2 * atom->depth;
  }
  return total;
}

}  // namespace

Expr Domain::add_symbol(const std::string& name, Source source, Interval range) {
  const int count = ++name_counts_[name];
  const Expr symbol =
      Expr::symbol(count == 1 ? name : fmt::format("{}#{}", name, count), std::min<int64_t>(range.low, 1));
  sources_.emplace(symbol, source);
  ranges_.set(symbol, range);
  min_.set(symbol, range.low);
  max_.set(symbol, range.high);
  return symbol;
}

Expr Domain::add_input_symbol(const std::string& name, Source source, Interval range, int64_t usual) {
  const Expr symbol = add_symbol(name, source, range);
  opt_.set(symbol, usual);
  input_symbols_.push_back(symbol);
  return symbol;
}

Expr Domain::add_runtime_symbol(const std::string& name, Source source, int64_t least,
                                std::optional<Expr> most) {
  return add_data_size(name, source, {least, most ? ranges_.upper(*most) : kUnbounded},
                       most ? opt_(*most) : kUnbounded);
}

Expr Domain::add_count(const std::string& name, Source source, Interval range) {
  const Expr symbol = add_data_size(name, source, range, range.high);
  counts.insert(source.value);
  // NaN, or an empty operand, can break what was concluded from the graph.
  if (const int64_t least = ranges_.lower(symbol); least > -kUnbounded) assume_not_negative(symbol - least);
  return symbol;
}

Expr Domain::add_data_size(const std::string& name, Source source, Interval range, int64_t usual) {
  auto bound = bounds.find(name);
  if (bound == bounds.end()) bound = bounds.find(source.value->name);
  const bool is_given = bound != bounds.end();
  const int64_t proven = range.low;
  if (is_given) {
    if (conditional_depth == 0)
      range.low = std::max({range.low, bound->second.low, std::min<int64_t>(range.high, 0)});
    if (bound->second.high < proven || range.low > range.high) {
      throw InputError(
          "the bound of '{}' leaves it no size, since the model keeps it from {} to {}; give one of those",
          name, proven, range.high == kUnbounded ? "any size" : std::to_string(range.high));
    }
    range.high = std::min(range.high, bound->second.high);
  }
  const Expr symbol = add_symbol(name, source, range);
  opt_.set(symbol, is_given ? std::clamp(usual, range.low, range.high) : usual);
  runtime_symbols_.insert(symbol);
  data_sizes_.push_back({symbol, name, is_given});
  if (range.low > proven) assume_not_negative(symbol - range.low);
  return symbol;
}

void Domain::keep_for_the_run(size_t first, const Node& node) {
  for (const DataSize& size : std::span(data_sizes_).subspan(first)) {
    const Value* from = source(size.symbol).value;
    if (from->producer != &node && std::ranges::count(node.inputs, from) == 0) continue;
    for_the_run_.insert(size.symbol);
    if (size.is_given || counts.contains(from)) guarded_.insert(size.symbol);
  }
}

void Domain::eliminate(Expr symbol, Expr value) {
  std::erase(input_symbols_, symbol);
  assume_not_negative(symbol - value);
  assume_not_negative(value - symbol);
}

bool Domain::has_only(Expr expr, const std::unordered_set<Expr>& allowed) const {
  return runtime_symbols_.empty() || std::ranges::all_of(symbols_in(expr), [&](Expr symbol) {
           return !runtime_symbols_.contains(symbol) || allowed.contains(symbol);
         });
}

bool Domain::depends_only_on_inputs(Expr expr) const { return has_only(expr, {}); }
bool Domain::holds_for_the_run(Expr expr) const { return has_only(expr, for_the_run_); }

bool Domain::assume_at_most(Expr a, Expr b) {
  if (!may_assume) return always_at_most(a, b);
  // One counterexample is much cheaper than a failed proof.
  if (min_(a) > min_(b) || !ranges_.proves_at_most(a, b)) return false;
  if (always_at_most(a, b)) return true;
  if (!has_only(b - a, guarded_)) return false;
  assume_not_negative(b - a);
  return true;
}

bool Domain::assume_equal(Expr a, Expr b) {
  return a == b || (ranges_.proves_at_most(b, a) && assume_at_most(a, b) && assume_at_most(b, a));
}

void Domain::assume_not_negative(Expr expr) {
  if (assumed_.insert(expr).second) assumptions_.push_back(expr);
}

void Domain::inherit(const Domain& earlier) {
  sources_.insert(earlier.sources_.begin(), earlier.sources_.end());
  runtime_symbols_.insert(earlier.runtime_symbols_.begin(), earlier.runtime_symbols_.end());
  for (const Expr assumption : earlier.assumptions_) assume_not_negative(assumption);
}

Expr Domain::smaller(Expr a, Expr b) {
  if (assume_at_most(a, b)) return a;
  return assume_at_most(b, a) ? b : minimum(a, b);
}

Expr Domain::larger(Expr a, Expr b) {
  if (assume_at_most(b, a)) return a;
  return assume_at_most(a, b) ? b : maximum(a, b);
}

Expr Domain::tie(Expr a, Expr b, const Node& node) {
  if (a == b) return a;
  const bool a_known = depends_only_on_inputs(a);
  const bool b_known = depends_only_on_inputs(b);
  if (a_known != b_known) return a_known ? a : b;
  if (a_known && conditional_depth == 0 && may_assume) {
    const bool profiled =
        std::ranges::all_of(symbols_in(a - b), [&](Expr symbol) { return max_(symbol) != kUnbounded; });
    for (const auto& [name, point] : {std::pair("opt", &opt_), {"max", &max_}, {"min", &min_}}) {
      if (!profiled || (*point)(a) == (*point)(b)) continue;
      throw InputError(
          "{} needs the sizes {} and {} to be equal, but at the {} shapes they are {} and {}; "
          "give shapes that the model can run at",
          node.describe(), a.str(), b.str(), name, (*point)(a), (*point)(b));
    }
    ties_.push_back({a, b, &node});
  }
  return complexity(b) < complexity(a) ? b : a;
}

Expr Domain::tie_by_name(Expr a, Expr b, const Node& node) {
  const size_t before = ties_.size();
  const Expr size = tie(a, b, node);
  if (ties_.size() > before) ties_.back().by_name = true;
  return size;
}

bool Domain::declared_equal(Expr a, Expr b) const {
  if (!a.is_symbol() || !b.is_symbol() || !depends_only_on_inputs(a + b)) return false;
  const auto declared_name = [](const Source& from) {
    const std::optional<Declaration>& declaration = from.value->declaration;
    const bool named = from.kind == Source::Kind::kDimension && declaration && declaration->dims;
    return named ? declaration->dims->at(from.index).name : "";
  };
  const Source& first = source(a);
  const Source& second = source(b);
  return first.value != second.value && !declared_name(first).empty() &&
         declared_name(first) == declared_name(second) && ranges_.bounds(a) == ranges_.bounds(b) &&
         opt_(a) == opt_(b);
}

}  // namespace onnxfit
