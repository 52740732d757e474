// The one account of a model's memory.
#pragma once

#include <vector>

#include "cost/timeline.h"

namespace onnxfit {

// The plain sum of tensors: nodes run in the graph's order, and a tensor is freed after its last reader.
struct MemoryUse {
  struct Step {
    const Node* node;
    int64_t live_bytes;  // while it runs, with its subgraphs; weights left out
  };
  std::vector<Step> steps;  // one for each node of the graph, in order
  int64_t weight_bytes = 0;
  int64_t interface_bytes = 0;
  int64_t peak_live_bytes = 0;  // inputs and outputs included; tensors of unknown size left out
  size_t peak_step = 0;
  std::vector<const Value*> alive_at_peak;  // largest first

  int64_t peak_bytes() const { return saturating_add(weight_bytes, peak_live_bytes); }
};
MemoryUse memory_use(const Graph& graph, const Measure& measure);

// What the target's runtime takes beyond an idle session, by where the weights are stored.
struct RuntimeUse {
  int64_t with_weights_inside = 0;
  int64_t with_external_data = 0;  // never more

  int64_t of(const Model& model) const {
    return model.has_external_data ? with_external_data : with_weights_inside;
  }
};

struct Service {
  Measure largest;  // of its requests
  bool sees_smaller_shapes = false;
  bool avoids_memory_pattern = false;
  bool loads_kernels = false;
  int64_t of_interest = kUnbounded;  // counting may stop once it is past this many bytes
};
// Of all shapes in the profile.
Service service_of(const Model& model, const Domain& domain);

RuntimeUse runtime_use(const Graph& graph, const Target& target, const Service& service);
// What it would take with no tensors but the weights, inputs and outputs.
int64_t unavoidable_bytes(const Graph& graph, const Target& target, const Measure& measure);

}  // namespace onnxfit
