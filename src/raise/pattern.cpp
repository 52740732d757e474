#include "raise/pattern.h"

#include <algorithm>

namespace onnxfit::pattern {
namespace {

using Arithmetic = Operator::Arithmetic;
using Rest = Pattern::Rest;

// Exporters' chains are a few nodes long. This bounds the work on any other.
constexpr int kMaxSteps = 6;

const Node* producer_of(const Value* value) {
  return value->producer != nullptr && operator_of(*value->producer).infer != nullptr &&
                 shapes_known(*value->producer)
             ? value->producer
             : nullptr;
}

bool is_about(double found, double wanted, DataType type) {
  const double tolerance = type == DataType::kBfloat16  ? 0x1p-7
                           : type == DataType::kFloat16 ? 0x1p-10
                                                        : 0x1p-14;
  return std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

bool all_match(std::span<const Pattern> patterns, std::span<Value* const> values, const Rest& rest) {
  if (patterns.empty()) return rest();
  return !values.empty() && patterns.front()(values.front(), [&] {
    return all_match(patterns.subspan(1), values.subspan(1), rest);
  });
}

// Each value of `open` is a constant, is taken by one of the factors, or is a product itself.
bool factorize(Values open, std::vector<Pattern> factors, double constant, int steps,
               const std::function<bool(double)>& done) {
  if (open.empty()) return factors.empty() && done(constant);
  Value* value = plain(open.back());
  open.pop_back();
  if (const auto scalar = value->fact.constant_scalar())
    return factorize(open, factors, constant * *scalar, steps, done);
  for (size_t i = 0; i < factors.size(); ++i) {
    const auto others = [&] {
      std::vector<Pattern> left = factors;
      left.erase(left.begin() + static_cast<int64_t>(i));
      return factorize(open, left, constant, steps, done);
    };
    if (factors[i](value, others)) return true;
  }
  const Node* node = steps > 0 ? producer_of(value) : nullptr;
  if (arithmetic_of(node) == Arithmetic::kMultiply) {
    open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    return factorize(open, factors, constant, steps - 1, done);
  }
  const auto divisor =
      arithmetic_of(node) == Arithmetic::kDivide ? node->inputs[1]->fact.constant_scalar() : std::nullopt;
  if (!divisor) return false;
  open.push_back(node->inputs[0]);
  return factorize(open, factors, constant / *divisor, steps - 1, done);
}

// What the value takes of the last axis of its producer's operand, if it takes all of the others.
std::optional<Stretch> last_stretch(const Value* value, Domain& domain) {
  const Node* node = producer_of(value);
  if (node == nullptr || operator_of(*node).stretches == nullptr) return std::nullopt;
  const auto output = static_cast<size_t>(std::ranges::find(node->outputs, value) - node->outputs.begin());
  const std::vector<Stretch> all = operator_of(*node).stretches(*node, output, domain);
  for (size_t axis = 0; axis + 1 < all.size(); ++axis) {
    if (all[axis].step != 1 || all[axis].length != node->inputs[0]->shape()[axis]) return std::nullopt;
  }
  return all.empty() ? std::nullopt : std::optional(all.back());
}

}  // namespace

Value* plain(Value* value) {
  for (int step = 0; step < kMaxSteps; ++step) {
    const Node* node = producer_of(value);
    if (arithmetic_of(node) != Arithmetic::kIdentity &&
        !(has_trait(node, Operator::kConverts) && node->inputs[0]->type() == value->type()))
      break;
    value = node->inputs[0];
  }
  return value;
}

bool Pattern::operator()(Value* value, const Rest& rest) const {
  return value != nullptr && value->fact.shape && (*test_)(plain(value), rest);
}

bool Pattern::matches(Value* value) const {
  return (*this)(value, [] { return true; });
}

Pattern Pattern::where(std::function<bool(Value*)> condition) const {
  return Pattern([inner = *this, condition = std::move(condition)](Value* value, const Rest& rest) {
    return inner(value, [&] { return condition(value) && rest(); });
  });
}

Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern([a, b](Value* value, const Rest& rest) { return a(value, rest) || b(value, rest); });
}

Pattern slot(Value*& value) {
  return Pattern([&value](Value* found, const Rest& rest) {
    if (value != nullptr) return value == found && rest();
    value = found;
    if (rest()) return true;
    value = nullptr;
    return false;
  });
}

Pattern number(double& into) {
  return Pattern([&into](const Value* value, const Rest& rest) {
    const std::optional<double> scalar = value->fact.constant_scalar();
    into = scalar.value_or(0);
    return scalar && rest();
  });
}

Pattern about(double number) {
  return Pattern([number](const Value* value, const Rest& rest) {
    const std::optional<double> scalar = value->fact.constant_scalar();
    // Every type holds small whole numbers exactly.
    return scalar &&
           (number == std::round(number) ? *scalar == number : is_about(*scalar, number, value->type())) &&
           rest();
  });
}

Pattern op(std::string_view name, std::vector<Pattern> operands) {
  return Pattern([name, operands = std::move(operands)](const Value* value, const Rest& rest) {
    if (value->producer == nullptr || !value->producer->is(name) || value->producer->output() != value)
      return false;
    const Node* node = producer_of(value);
    if (node == nullptr) return false;
    const bool commutes =
        arithmetic_of(node) == Arithmetic::kAdd || arithmetic_of(node) == Arithmetic::kMultiply;
    return all_match(operands, node->inputs, rest) ||
           (commutes && all_match(operands, Values{node->inputs[1], node->inputs[0]}, rest));
  });
}

Pattern product_of(double constant, std::vector<Pattern> factors) {
  return Pattern([constant, factors = std::move(factors)](Value* value, const Rest& rest) {
    return factorize({value}, factors, 1, kMaxSteps,
                     [&](double found) { return is_about(found, constant, value->type()) && rest(); });
  });
}

Pattern power_of(const Pattern& base, int exponent) {
  Pattern multiplied = base;
  for (int i = 1; i < exponent; ++i) multiplied = op("Mul", {multiplied, base});
  return op("Pow", {base, about(exponent)}) | multiplied;
}

Pattern reshaped(const Pattern& inner) {
  return Pattern([inner](Value* value, const Rest& rest) {
    for (int step = 0; step < kMaxSteps; ++step) {
      if (inner(value, rest)) return true;
      if (!has_trait(producer_of(value), Operator::kReshapes)) break;
      value = plain(value->producer->inputs[0]);
    }
    return false;
  });
}

Pattern half_of(const Pattern& whole, int64_t which, bool interleaved, Domain& domain) {
  const Pattern half([=, &domain](const Value* value, const Rest& rest) {
    const std::optional<Stretch> taken = last_stretch(value, domain);
    if (!taken) return false;
    Value* from = value->producer->inputs[0];
    if (from->shape().back() != taken->length * 2) return false;
    if (!interleaved) return taken->step == 1 && taken->start == taken->length * which && whole(from, rest);
    // Every second element, or one column of a view that has two.
    return taken->start == which && (taken->step == 2 || taken->length == 1) && reshaped(whole)(from, rest);
  });
  return interleaved ? reshaped(half) : half;
}

}  // namespace onnxfit::pattern
