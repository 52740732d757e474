// Takes of whole outputs what a model with changed outputs gives.
#pragma once

#include "profile/named.h"
#include "runtime/array.h"

namespace onnxfit {

// Only an array that is larger than its namesake in `others` is taken for a whole one.
Arrays parts_of(Arrays whole, const OutputChanges& changes, const Arrays& others);

}  // namespace onnxfit
