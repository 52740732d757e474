// Lists of axes, and the permutations between the two layouts of an image.
#pragma once

#include "ops/infer.h"

namespace onnxfit {

Integers axes_between(int begin, int end);

// With leading axes of size 1, as broadcasting sees it.
Shape padded_to_rank(const Shape& shape, int rank);

// The permutations that move axis 1 to the end, and back.
Integers to_channels_last(int rank);
Integers to_channels_first(int rank);
Shape with_channels_last(Shape shape);

}  // namespace onnxfit
