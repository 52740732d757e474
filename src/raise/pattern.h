// Patterns over the nodes that compute a value. They backtrack, and look through nodes that change nothing.
#pragma once

#include <functional>
#include <memory>

#include "ops/operator.h"

namespace onnxfit::pattern {

class Pattern {
 public:
  // The rest of the match. A test returns true if the value suits it in some way for which the rest holds.
  using Rest = std::function<bool()>;
  using Test = std::function<bool(Value*, const Rest&)>;

  explicit Pattern(Test test) : test_(std::make_shared<Test>(std::move(test))) {}

  bool operator()(Value* value, const Rest& rest) const;
  bool matches(Value* value) const;
  // Also asks this of the value, once the pattern has filled its slots.
  Pattern where(std::function<bool(Value*)> condition) const;

 private:
  std::shared_ptr<const Test> test_;
};

Pattern operator|(const Pattern& a, const Pattern& b);

// Any value, which fills an empty slot and must be the one in a full slot.
Pattern slot(Value*& value);
Pattern number(double& into);
// To within the rounding of its type, and of the few digits that people write.
Pattern about(double number);

// The first result of a standard operator, by its first operands. Sums and products match in either order.
Pattern op(std::string_view name, std::vector<Pattern> operands);
// These factors and this constant, in any order and with any brackets.
Pattern product_of(double constant, std::vector<Pattern> factors);
Pattern power_of(const Pattern& base, int exponent);
// Behind any number of reshapes.
Pattern reshaped(const Pattern& inner);
// Of the last axis of `whole`, the first or second half; or else the even or odd elements.
Pattern half_of(const Pattern& whole, int64_t which, bool interleaved, Domain& domain);

// The value before any nodes that change nothing.
Value* plain(Value* value);

}  // namespace onnxfit::pattern
