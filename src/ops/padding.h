// What rewrites need to know of Pad.
#pragma once

#include "ir/graph.h"

namespace onnxfit {

struct RowPadding {
  Expr before, after;
};

// If the node only pads the last axis with zeros. A negative length crops.
std::optional<RowPadding> zeros_around_rows(const Node* node);

}  // namespace onnxfit
