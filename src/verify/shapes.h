// Input shapes within a profile that the graph accepts.
#pragma once

#include "ops/domain.h"
#include "profile/profile.h"

namespace onnxfit {

// The inputs that a caller must feed.
std::vector<const Value*> fed_inputs(const Model& model);

// Infers the model's facts at exactly these shapes, and returns the values of their symbols.
Point infer_at(Model& model, const InputShapes& shapes);

class ShapePicker {
 public:
  // Throws InputError if the profile leaves a dynamic input unbounded.
  ShapePicker(Model& model, const Profile& profile);

  InputShapes min() const { return shapes_at(domain_.at_min()); }
  InputShapes opt() const { return shapes_at(domain_.at_opt()); }
  InputShapes max() const { return shapes_at(domain_.at_max()); }
  // A `fraction` of the way from min to max, with sizes as odd as the graph allows and its ties kept.
  std::optional<InputShapes> between(double fraction) const;

 private:
  InputShapes shapes_at(const Point& point) const;
  bool mend(const Tie& tie, Point& point) const;

  Domain domain_;
  std::map<std::string, Shape> formulas_;
};

}  // namespace onnxfit
