// How large every value of a model is, from its constants, its operators and what was measured.
#pragma once

#include <map>
#include <string>

#include "ops/magnitude.h"

namespace onnxfit {

// Of a value's finite elements in one run.
struct Observation {
  double peak, root_mean_square;
};
using Observations = std::map<std::string, Observation, std::less<>>;  // by the value's name

class Magnitudes {
 public:
  struct Options {
    int64_t most_scanned = kUnbounded;  // nothing is known of a weight with more elements
    Observations observed = {};
    std::unordered_set<const Value*> masks = {};  // inputs that may hold any number, whatever was observed
  };
  // Enough for bounds on masks and small tables, without reading a large model's weights.
  static constexpr int64_t kQuickScan = 1 << 18;

  // Needs the model's facts.
  Magnitudes(const Model& model, Domain& domain, Options options);

  Magnitude operator()(const Value* value) const;

 private:
  void estimate(const Graph& graph);
  void estimate(const Node& node);
  void set(const Value* value, Magnitude estimated, bool is_loose);

  Domain& domain_;
  Options options_;
  std::unordered_map<const Value*, Magnitude> known_;
};

}  // namespace onnxfit
