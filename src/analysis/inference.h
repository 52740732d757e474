// Gives every value its fact: type, shape as a formula of the inputs, and contents if it is shape arithmetic.
#pragma once

#include "ir/graph.h"
#include "ops/domain.h"
#include "profile/profile.h"

namespace onnxfit {

// Sets Value::fact throughout the model, subgraphs included, and returns the symbols that the facts use.
// A dynamic dimension that the profile leaves out has no upper bound. Throws InputError if the profile
// does not suit the inputs or contradicts the graph.
Domain infer(Model& model, const Profile& profile);

// The node's subgraphs, less the branch of an If that no shape of the profile takes.
std::vector<Graph*> reachable_subgraphs(const Node& node);
// `graph` and those nested in it that can run, outer ones first.
std::vector<Graph*> reachable_graphs(Graph& graph);

}  // namespace onnxfit
