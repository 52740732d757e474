#include "tune/tune.h"

#include <algorithm>

#include "rewrite/layouts.h"
#include "tune/channels_last.h"
#include "tune/gated_gelu.h"
#include "tune/group_norm.h"

namespace onnxfit {

std::vector<RewriteRecord> tune(Model& model, Domain& domain, Graph& graph, const Target& target,
                                const std::function<bool(const Value&)>& is_large) {
  if (target.channels_last.empty()) return {};
  std::vector<RewriteRecord> records = fuse_gated_gelus(model, domain, graph, target);
  remove_unused(graph);
  // Statistics over space are folded across tiles only with the channels first.
  const auto needs_channels_first = [&](const Node* node) {
    return (node->is("InstanceNormalization") || node->is("GroupNormalization")) &&
           is_large(*node->inputs[0]);
  };
  if (std::ranges::any_of(graph.nodes, needs_channels_first)) return records;
  for (const auto pass : {fuse_group_norms, move_channels_last}) {
    std::ranges::move(pass(model, domain, graph, target.channels_last), std::back_inserter(records));
    remove_unused(graph);
  }
  if (!records.empty()) simplify_layouts(model, domain, graph);
  remove_unused(graph);
  return records;
}

}  // namespace onnxfit
