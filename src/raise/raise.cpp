#include "raise/raise.h"

#include <algorithm>

#include "analysis/inference.h"
#include "raise/matchers.h"

namespace onnxfit {
namespace {

// A norm takes in its scale before its bias. A softmax is a Mask only if it is no part of an Attention.
constexpr Matcher kMatchers[] = {match_norm, match_groups, match_affine,    match_affine,
                                 match_gelu, match_rotary, match_attention, match_mask};

// Runs `raise` on every node that is understood and has a floating result.
void sweep(Model& model, Domain& domain, Graph& graph, Spellings& spellings, bool of_operators,
           const Replacement& raise) {
  const size_t before = spellings.size();
  Builder build(model, domain, graph);
  for (Node* node : build.original()) {
    const size_t first = graph.nodes.size();
    const bool applies = shapes_known(*node) && is_floating(node->output()->type());
    if (applies) build.set_prefix(node->output()->name);
    const Values results = applies ? raise(*node, build) : Values();
    if (results.empty()) {
      build.keep(node);
      continue;
    }
    Node* form = *std::ranges::find(std::span(graph.nodes).subspan(first), kFormDomain, &Node::domain);
    form->name = node->output()->name;
    build.define(node->outputs, results);
    spellings.add(form, node, of_operators);
  }
  spellings.note_homes(graph);
  if (spellings.size() > before) remove_unused(graph);
}

}  // namespace

Spellings raise_forms(Model& model, Domain& domain) {
  Spellings spellings;
  for (Graph* graph : all_graphs(model.graph())) spellings.note_homes(*graph);
  for (Graph* graph : reachable_graphs(model.graph())) {
    sweep(model, domain, *graph, spellings, true, [](const Node& node, Builder& build) {
      const auto raise = operator_of(node).raise;
      return raise != nullptr ? raise(node, build) : Values();
    });
    for (const Matcher matcher : kMatchers) {
      const Uses uses(*graph);
      sweep(model, domain, *graph, spellings, false, [&](const Node& node, Builder& build) {
        const Raising raising = matcher({node, uses, domain});
        return raising ? Values{raising(build)} : Values();
      });
    }
  }
  remove_unused(model.graph());
  return spellings;
}

}  // namespace onnxfit
