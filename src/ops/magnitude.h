// How large a value's elements are, and the rules that several families of operators share for that.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "ops/domain.h"

namespace onnxfit {

// By default nothing is known.
struct Magnitude {
  // Proven for every input. NaN is left aside.
  double low = -INFINITY;
  double high = INFINITY;

  // Estimated, over the finite elements, for inputs of the order of 1.
  double typical = 1;       // the root mean square
  double reach = INFINITY;  // the largest absolute value
  double least = 0;         // the smallest
  double strongest = 0;     // of a weight: the root mean square of its strongest row or column

  static Magnitude exactly(double value);
  static Magnitude between(double low, double high);
  // Of a signed value that nothing proves a bound for.
  static Magnitude about(double typical, double reach) { return {.typical = typical, .reach = reach}; }

  bool is_finite() const { return std::isfinite(low) && std::isfinite(high); }
};

// What an operator's rule works with. It gives the magnitude of every floating result.
struct Estimate {
  const Node& node;
  Domain& domain;
  std::vector<Magnitude> operands;  // exactly 0 for one that is left out

  const Magnitude& operator[](size_t input) const { return operands.at(input); }
  // A number of elements, at the largest shape.
  double count(Expr elements) const;
  double count(const Value& value) const;
};

// What the accuracy of a node's results demands of one operand.
enum class Sensitivity {
  kNone,
  kLogits,     // a softmax reads it, so it may be a mask of huge numbers
  kMask,       // likewise, but the node takes it in a wider type than its other operands
  kDivisor,    // small values must keep their digits
  kLogarithm,  // and so must the quiet parts of a signal whose power it is
  kExact,      // a phase, a position or a count: small relative errors become large ones
  kFixedType,  // a parameter that is float32 whatever the data is
};
template <Sensitivity kKind, size_t kInput = 0>
Sensitivity sensitive(const Node& /*node*/, size_t input) {
  return input == kInput ? kKind : Sensitivity::kNone;
}

Magnitude either(const Magnitude& a, const Magnitude& b);
Magnitude operator-(const Magnitude& a);
Magnitude operator+(const Magnitude& a, const Magnitude& b);
Magnitude operator*(const Magnitude& a, const Magnitude& b);
Magnitude absolute(const Magnitude& a);
Magnitude reciprocal(const Magnitude& a);
Magnitude power(const Magnitude& a, double exponent);
// Through a function that never falls.
Magnitude rising(const Magnitude& a, const std::function<double(double)>& function);
Magnitude mean_of(const Magnitude& a);
Magnitude sum_of(const Magnitude& a, double terms);
Magnitude sum_of_products(const Magnitude& a, const Magnitude& b, double terms);
// Of `count` elements that are scaled to a root mean square of 1.
Magnitude normalized(double count);
Magnitude probabilities(double count);

// Rules. The results are elements of the first operand; of any operand of their type; or of those and 0.
Magnitude of_first(const Estimate& estimate);
Magnitude of_any(const Estimate& estimate);
Magnitude of_any_or_zero(const Estimate& estimate);
// For an operator whose `work` counts products of its first two operands. A third is a bias.
Magnitude of_products(const Estimate& estimate);
// For a gate on the first operand that passes large positive values, as GELU does.
Magnitude of_gated(const Estimate& estimate);
// For results that are indices or truth values.
Magnitude of_no_reals(const Estimate& estimate);

}  // namespace onnxfit
