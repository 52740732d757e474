// Chains of Reshape and Transpose, seen as one rearrangement.
#pragma once

#include <optional>

#include "ops/operator.h"

namespace onnxfit {

// A value's elements are those of `base`, split into axes of the sizes `atoms` and permuted by `order`.
struct View {
  Value* base = nullptr;
  Shape atoms;
  Integers order;
};

bool is_layout(const Node* node);
View view_of(Value* value);
// Splits the view's atoms where needed, and says which of them make up each dimension of `shape`.
std::optional<std::vector<Integers>> group_atoms(View& view, const Shape& shape);

// Replaces each chain by one with fewer Transposes, where there is one.
void simplify_layouts(Model& model, Domain& domain, Graph& graph);

}  // namespace onnxfit
