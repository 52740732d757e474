// Whether two results differ by more than rounding explains. docs/verify.md states the rule.
#pragma once

#include <functional>

#include "runtime/array.h"
#include "verify/precisions.h"

namespace onnxfit {

struct Difference {
  int64_t elements = 0;
  int64_t unequal = 0;
  int64_t outliers = 0;     // beyond the tolerance, or not finite on one side only
  int64_t not_finite = 0;   // on one side only
  int64_t worst_index = 0;  // of the element furthest beyond its tolerance
  double largest = 0;       // absolute
  double typical = 0;       // the magnitude that nine in ten of the wanted elements stay below
  double relative_rms = 0;
};

// The arrays have the same size.
Difference measure_difference(const Array& want, const Array& got, Precision precision);

// Moves each real by about as much as `precision` loses over a few operations, the same way every time.
Array nudged(const Array& array, Precision precision);
Arrays nudged(Arrays arrays, Precision precision);

struct Verdict {
  bool agrees = true;
  Difference difference;
  std::string reason;  // "differs by at most 0.002 ..."
};

// `sensitivity` is how far the result moves when its inputs are nudged. It is asked only past the tolerance.
Verdict judge(const Array& want, const Array& got, Precision precision,
              const std::function<Difference()>& sensitivity);

}  // namespace onnxfit
