// Which sizes that depend on data the user may have to bound.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"
#include "profile/profile.h"

namespace onnxfit {

// The data sizes that the shapes of tensors have, in the order in which the model reveals them.
std::vector<DataSize> sizes_in_shapes(Model& model, const Domain& domain);

// The rest infer the model's facts again.

// Those that nothing bounds, less those that bounds on the earlier ones would. None if bounds would
// still leave a tensor's size unknown.
std::vector<std::string> unbounded_sizes(Model& model, Profile profile);
// Those that the graph bounds only by something like the number of pixels, and that large tensors have.
std::vector<std::string> loosely_bounded_sizes(Model& model, const Profile& profile);
// Where nothing else bounds a count, takes the size that the file declares for a tensor of that length.
// Returns the names of those that it added.
std::vector<std::string> add_declared_bounds(Model& model, Profile& profile);
// Throws InputError if a bound names no data size.
void check_bounds(Model& model, const Profile& profile);

}  // namespace onnxfit
