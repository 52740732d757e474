// Where two models differ. A tensor that keeps its name keeps its meaning, so shared names cut both into
// regions, with no record of what the rewrites did.
#pragma once

#include "ir/graph.h"
#include "sym/ranges.h"

namespace onnxfit {

// The values are the original's.
struct Region {
  const Value* result;               // shared, and computed differently
  std::vector<const Value*> inputs;  // the shared computed tensors that it starts from
  std::vector<const Node*> nodes;    // from the result's producer backwards
};

// Each model has its facts, whose symbols take the values of its point. In the original's order.
std::vector<Region> changed_regions(const Model& original, const Point& original_point, const Model& fitted,
                                    const Point& fitted_point);

// The main graph's computed tensors.
std::unordered_map<std::string, Value*> computed_by_name(const Model& model);

}  // namespace onnxfit
