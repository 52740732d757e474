#include "analysis/counts.h"

#include <algorithm>
#include <cmath>

#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// Enough for the pads of an image.
constexpr int64_t kMaxCounts = 8;
// How many nodes back a limit is looked for.
constexpr int kMaxDepth = 24;

bool may_be_counts(const Value& value) {
  if (value.producer == nullptr || !value.fact.shape || value.fact.contents) return false;
  const int64_t elements = product(value.shape()).constant().value_or(0);
  return (value.type() == DataType::kInt64 || value.type() == DataType::kInt32) && elements >= 1 &&
         elements <= kMaxCounts;
}

// The operands whose formulas would give the node's results theirs.
Values unknown_operands(const Node& node) {
  const bool follows = has_trait(&node, Operator::kElementwise)
                           ? evaluator_of(node.op) != nullptr
                           : has_trait(&node, Operator::kReshapes | Operator::kMoves);
  Values operands;
  for (Value* input : node.inputs) {
    if (input == nullptr || input->fact.contents) continue;
    if (!follows || !may_be_counts(*input)) return {};
    operands.push_back(input);
  }
  return operands;
}

double as_real(int64_t bound) {
  return bound == kUnbounded ? INFINITY : bound <= -kUnbounded ? -INFINITY : static_cast<double>(bound);
}

// What the operators' rules of magnitude prove of values, integers too.
class Limits {
 public:
  explicit Limits(Domain& domain) : domain_(domain) {}

  Magnitude of(const Value* value, int depth = 0) {
    if (value == nullptr) return Magnitude::exactly(0);
    if (value->type() == DataType::kBool) return Magnitude::between(0, 1);
    if (value->fact.contents) return of(*value->fact.contents);
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    if (depth == kMaxDepth || value->producer == nullptr || value != value->producer->output()) return {};
    const Magnitude result = of(*value->producer, depth + 1);
    if (is_floating(value->type())) return known_[value] = result;
    // An unsigned type wraps around at once.
    const bool is_wide = value->type() == DataType::kInt64 || value->type() == DataType::kInt32;
    return known_[value] =
               is_wide ? Magnitude::between(std::trunc(result.low), std::trunc(result.high)) : Magnitude();
  }

 private:
  Magnitude of(const Contents& contents) const {
    std::optional<Magnitude> all;
    for (const Element& element : contents) {
      const Interval range = domain_.ranges().bounds(element.numerator);
      const double divisor = static_cast<double>(element.divisor);
      const Magnitude one =
          element.real ? Magnitude::exactly(*element.real)
                       : Magnitude::between(as_real(range.low) / divisor, as_real(range.high) / divisor);
      all = all ? either(*all, one) : one;
    }
    return all.value_or(Magnitude());
  }

  Magnitude of(const Node& node, int depth) {
    if (has_trait(&node, Operator::kConverts)) return of(node.input(0), depth);
    if (node.is("CumSum") || arithmetic_of(&node) == Operator::Arithmetic::kSum) return of_sum(node, depth);
    const auto rule = operator_of(node).magnitude;
    if (rule == nullptr || rule == of_no_reals || !shapes_known(node)) return {};
    Estimate estimate{node, domain_, {}};
    for (const Value* input : node.inputs) estimate.operands.push_back(of(input, depth));
    return rule(estimate);
  }

  // With the number of terms, which the profile bounds.
  Magnitude of_sum(const Node& node, int depth) {
    if (!shapes_known(node)) return {};
    const Expr all = product(node.inputs[0]->shape());
    const bool is_cumulative = node.is("CumSum");
    Interval terms = domain_.ranges().bounds(
        is_cumulative ? all : exact_div(all, product(node.output()->shape())).value_or(all));
    terms.low = std::min<int64_t>(terms.low, node.get<int64_t>("exclusive") != 0 ? 0 : 1);
    return of(node.inputs[0], depth) * Magnitude::between(as_real(terms.low), as_real(terms.high));
  }

  Domain& domain_;
  std::unordered_map<const Value*, Magnitude> known_;
};

}  // namespace

bool find_counts(const Domain& domain, std::unordered_set<const Value*>& counts) {
  const size_t before = counts.size();
  std::unordered_set<const Value*> seen = domain.wanted;
  for (std::vector<const Value*> open(seen.begin(), seen.end()); !open.empty();) {
    const Value* value = open.back();
    open.pop_back();
    if (!may_be_counts(*value)) continue;
    const Values operands = unknown_operands(*value->producer);
    if (operands.empty()) counts.insert(value);
    for (const Value* operand : operands) {
      if (seen.insert(operand).second) open.push_back(operand);
    }
  }
  return counts.size() > before;
}

void give_count_symbols(Value& value, Domain& domain) {
  if (!may_be_counts(value)) return;
  // Past this, the rules round as float32 does.
  constexpr double kExact = 0x1p24;
  const Magnitude limits = Limits(domain).of(&value);
  Interval range;
  if (std::abs(limits.low) < kExact) range.low = static_cast<int64_t>(limits.low);
  if (std::abs(limits.high) < kExact) range.high = std::max(static_cast<int64_t>(limits.high), range.low);
  const int64_t elements = product(value.shape()).constant().value_or(0);
  Contents contents;
  for (int i = 0; i < elements; ++i) {
    contents.push_back({domain.add_count(elements == 1 ? value.name : fmt::format("{}[{}]", value.name, i),
                                         {Source::Kind::kElement, &value, i}, range)});
  }
  value.fact.contents = std::move(contents);
}

}  // namespace onnxfit
