// A compiler that plans memory for a range of shapes lets two tensors share it only if their sizes keep one
// ratio.
#pragma once

#include "cost/timeline.h"

namespace onnxfit {

// The sum of the peaks of all such families. At one shape, there is only one.
int64_t peak_by_families(const Timeline& timeline, const Measure& measure, bool has_many_shapes);

}  // namespace onnxfit
