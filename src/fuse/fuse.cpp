#include "fuse/fuse.h"

#include <algorithm>
#include <deque>

#include "analysis/inference.h"
#include "fuse/anchors.h"
#include "fuse/outline.h"
#include "fuse/regions.h"

namespace onnxfit {
namespace {

struct Work {
  Graph* graph;
  std::vector<Group> anchors = {}, regions = {};
};

RewriteRecord record_of(const Group& group, const char* description, const Fusible& fusible) {
  const Value& result = *group.results.front();
  return {.kind = "fusion",
          .description = description,
          .numerics = Numerics::kReassociated,
          .tensor = result.name,
          .elements_before = fusible.elements(&result),
          .elements_after = fusible.elements(&result)};
}

}  // namespace

void fuse_for_kernels(const Context& context, const Fusing& fusing) {
  using enum Target::Generated;
  const ValueSet masks = fusing.recipes.restore(context.model, context.domain);
  Fusible fusible(context.model, context.domain);
  Outliner outliner(fusible, fusing.max_scores);
  const std::vector<Graph*> reachable = reachable_graphs(context.model.graph());
  std::deque<Work> all;
  for (Graph* graph : all_graphs(context.model.graph())) {
    Work& work = all.emplace_back(Work{graph});
    const bool runs = std::ranges::count(reachable, graph) > 0;
    const Uses uses(*graph);
    for (Node* node : graph->nodes) {
      if (is_form(node, "KernelAttention"))
        work.anchors.push_back(attention_group(*node, masks, uses, fusible));
      if (!runs || !fusing.target.generates(kProducts)) continue;
      std::optional<Group> product = product_group(*node, uses, fusible);
      if (product && context.journal.admit(
                         record_of(*product, "gave a matrix product its bias and activation", fusible)))
        work.anchors.push_back(std::move(*product));
    }
    for (Group& anchor : work.anchors) {
      if (!outliner.prepare(anchor))
        throw InputError("the model needs over {} different kernels; fit it without --kernels",
                         program::kNames);
    }
    if (runs && fusing.target.generates(kRegions)) work.regions = find_regions(*graph, work.anchors, fusible);
  }

  // A region may write a value late because the later regions read it late. So those come first here, and
  // only earlier ones are left out.
  std::vector<std::vector<const Group*>> chosen;
  bool is_open = true;
  for (Work& work : all) {
    std::vector<const Group*>& groups = chosen.emplace_back();
    for (const Group& anchor : work.anchors) groups.push_back(&anchor);
    for (Group& region : work.regions) {
      is_open =
          is_open && context.journal.remaining() > 0 && outliner.prepare(region) &&
          context.journal.admit(record_of(region, "fused elementwise work into a generated kernel", fusible));
      if (is_open) groups.push_back(&region);
    }
  }
  for (size_t i = 0; i < all.size(); ++i) outliner.emit(*all[i].graph, chosen[i]);
  remove_unused(context.model.graph());
}

}  // namespace onnxfit
