// Finds the canonical forms by what their nodes mean. Nothing here edits the graph.
#pragma once

#include <functional>

#include "ops/forms/forms.h"

namespace onnxfit {

struct Site {
  const Node& node;  // the last of the spelling
  const Uses& uses;
  Domain& domain;
};

// Gives the node's result in terms of one form. Empty if there is no match.
using Raising = std::function<Value*(Builder&)>;
using Matcher = Raising (*)(const Site&);

Raising match_attention(const Site& site);
Raising match_gelu(const Site& site);
Raising match_mask(const Site& site);
Raising match_rotary(const Site& site);

Raising match_norm(const Site& site);
// These grow a Norm: by the reshapes that make its channels groups, and by a scale or a bias after it.
Raising match_groups(const Site& site);
Raising match_affine(const Site& site);

}  // namespace onnxfit
