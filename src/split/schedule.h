// The line of steps that is cut into stages.
//
// Each step is one node, which exactly one stage runs. Other nodes are *copied* into every stage that reads
// them, since that is cheaper than to send their results: what follows from weights alone, shape arithmetic,
// and what is much larger than its sources, such as a mask.
#pragma once

#include <vector>

#include "ops/domain.h"
#include "target/target.h"

namespace onnxfit {

struct Schedule {
  struct Step {
    Node* node = nullptr;
    // What it reads, itself or through copied nodes.
    std::vector<Value*> sources;  // the model's inputs, and results of earlier steps
    std::vector<Value*> weights;  // small ones left out
    int64_t scratch_bytes = 0;    // of workspaces and copied nodes, at the largest shapes
    double seconds = 0;           // at the opt shapes
    bool may_start_stage = true;
  };
  std::vector<Step> steps;
  std::unordered_set<const Node*> copied;
};

// These need the model's facts.

// Makes constants of the shapes that no request can change, so that no stage has to receive them.
void fold_fixed_shapes(Model& model, const Domain& domain);
Schedule schedule_of(const Graph& graph, Domain& domain, const Target& target);

// Whether every engine can pass the value from one stage to another.
bool can_cross(const Value& value);

// By the target's rates, at the opt shapes.
double estimated_seconds(const Graph& graph, Domain& domain, const Target& target);

}  // namespace onnxfit
