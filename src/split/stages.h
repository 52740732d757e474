// From one model to its stages, and back.
//
// A stage's inputs are the model's own, or outputs of earlier stages, by name. Analysed alone it would not
// know how their sizes relate. So stages are always analysed joined, as the one graph that they are parts of.
#pragma once

#include <string>
#include <vector>

#include "split/schedule.h"

namespace onnxfit {

// The names of the whole model's, in order.
struct Interface {
  std::vector<std::string> inputs, outputs;
};
Interface interface_of(const Graph& graph);

// One for each of `starts`, which are steps of the schedule. Needs the model's facts.
std::vector<Model> cut_stages(const Model& model, const Schedule& schedule,
                              const std::vector<size_t>& starts);

class Joined {
 public:
  // Throws InputError if the stages do not go together.
  Joined(const std::vector<Model>& stages, const Interface& interface);

  Model& whole() { return whole_; }
  size_t size() const { return parts_.size(); }
  // With the facts that the whole has now.
  Model stage(size_t index) const;

 private:
  struct Part {
    Graph graph;
    bool has_external_data, avoids_memory_pattern;
  };
  Model whole_;
  std::vector<Part> parts_;
};

}  // namespace onnxfit
