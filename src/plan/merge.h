// Joins passes that compute the same tiles of some value.
#pragma once

#include <vector>

#include "tile/trace.h"

namespace onnxfit {

// A pass, with the nodes that end it.
struct PassGroup {
  std::vector<Sink> sinks;
  Traced traced;
};

// Each group has one sink, and they are in its order. The result is in the order in which the passes run.
std::vector<Pass> merged_passes(std::vector<PassGroup> groups, Survey& survey, Tracer& tracer);

}  // namespace onnxfit
