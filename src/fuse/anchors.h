// Groups around a node that has a kernel of its own: attention, or a matrix product.
#pragma once

#include "fuse/fusible.h"
#include "fuse/group.h"

namespace onnxfit {

// For a KernelAttention. It takes in the `masks` that it reads, and the layouts that strides can express.
Group attention_group(Node& node, const ValueSet& masks, const Uses& uses, Fusible& fusible);

// For a product with a matrix that is followed by its bias, and perhaps an activation.
std::optional<Group> product_group(Node& node, const Uses& uses, Fusible& fusible);

}  // namespace onnxfit
