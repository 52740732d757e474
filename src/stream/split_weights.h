// Splits a weight that is too large into several, and the nodes that read it with it.
//
// A reader is cut along one factor of its signature, so any operator with such a factor will do. The pieces
// are weights of their own, also where the reader sees the weight through a Transpose or a Cast.
#pragma once

#include "rewrite/context.h"

namespace onnxfit {

// The most elements that a weight may have. `is_direct` is whether the reader takes it as it is stored.
using WeightLimit = std::function<int64_t(const Value& weight, bool is_direct)>;

// A weight stays whole for each reader that has no such factor. With `exact_only`, no sum is split.
void split_weights(const Context& context, const WeightLimit& limit, bool exact_only);

}  // namespace onnxfit
