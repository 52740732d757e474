// Decides which values of a graph are stored, and so which nodes run as one generated kernel.
#pragma once

#include "fuse/fusible.h"
#include "fuse/group.h"

namespace onnxfit {

// The regions among the nodes that the `anchors` leave. A layout or a widening may be in several.
std::vector<Group> find_regions(const Graph& graph, const std::vector<Group>& anchors, Fusible& fusible);

}  // namespace onnxfit
