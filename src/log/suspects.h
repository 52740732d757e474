// Finds in a model the place that a log names.
#pragma once

#include "ir/graph.h"
#include "log/log.h"

namespace onnxfit {

// The nodes that the log names as failed, in order. Runtimes add to the name of a node that they fuse.
std::vector<const Node*> failed_nodes(const Log& log, const Graph& graph);

// What those nodes, and the nodes between them, read or make.
std::vector<const Value*> values_around(const std::vector<const Node*>& failed, const Graph& graph);

// How much of the end of the text is the name of a tensor or of its node.
size_t named_at_end(std::string_view text, const std::string& tensor, const std::string& node);

}  // namespace onnxfit
