// How much rounding lies behind each value of a model.
#pragma once

#include <string>
#include <unordered_map>

#include "ir/graph.h"
#include "sym/ranges.h"

namespace onnxfit {

struct Precision {
  DataType type = DataType::kFloat;  // the coarsest floating type on the way
  int64_t longest_sum = 1;
};

Precision coarser(Precision a, Precision b);

// Each value's follows from what it is computed from, so a coarse branch loosens no other.
class Precisions {
 public:
  // Needs the model's facts, whose symbols take the values of `point`. Values of one name take the coarser.
  void add(const Model& model, const Point& point);
  Precision of(const std::string& name) const;

 private:
  std::unordered_map<std::string, Precision> by_name_;
};

}  // namespace onnxfit
