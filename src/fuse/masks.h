// Masks that the attention kernel computes. Their nodes leave the graph before tiles are planned, and come
// back only to be fused.
#pragma once

#include "fuse/fusible.h"
#include "ops/forms/forms.h"

namespace onnxfit {

// How an attention's bias and `keep` follow from much smaller tensors.
struct Recipe {
  std::vector<Node> nodes;  // in order; copies, since later passes may edit those that stay in the graph
  Values sources;
  Value* bias = nullptr;
  Value* keep = nullptr;
};

// Nothing if the mask is small, or cannot be computed from less than half as many elements.
std::optional<Recipe> recipe_of(const Attention& attention, Fusible& fusible);
// Whether the recipe gives each head the same mask.
bool is_shared_by_heads(const Recipe& recipe);

class Recipes {
 public:
  // Takes the masks out of each KernelAttention that has a recipe.
  void take(Model& model, Domain& domain);
  // Gives each a copy of those nodes for itself, and returns their results.
  ValueSet restore(Model& model, Domain& domain) const;

  bool empty() const { return recipes_.empty(); }

 private:
  std::vector<Recipe> recipes_;
};

}  // namespace onnxfit
