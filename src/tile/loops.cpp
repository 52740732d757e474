#include "tile/loops.h"

#include <algorithm>
#include <cmath>

#include "tile/rolled.h"
#include "tile/sizing.h"

namespace onnxfit {
namespace {

// A node that a runtime prepares takes as long to load as very many others.
constexpr int64_t kNodesPerPrepared = 16;

using Weights = std::unordered_set<const Value*>;

class Chooser {
 public:
  Chooser(const Model& model, Plan& plan, Survey& survey, const TileGoals& goals)
      : inputs_(model.graph().inputs),
        plan_(plan),
        survey_(survey),
        limits_(goals.limits),
        ceiling_(goals.live_bytes > 0 ? std::min(plan.peak, goals.live_bytes) : plan.peak),
        spare_bytes_(goals.live_bytes > 0 ? goals.live_bytes - ceiling_ : INFINITY) {}

  bool run() {
    std::vector<Pass*> passes;
    for (RegionPlan& region : plan_.regions) {
      for (Pass& pass : region.passes) {
        passes.push_back(&pass);
        for (const Value* weight : weights_of(pass)) ++unrolled_readers_[weight];
      }
    }
    std::ranges::stable_sort(passes, std::greater(), [&](const Pass* pass) { return saved_load(*pass); });
    for (Pass* pass : passes) {
      if (is_worth_it(*pass) && can_roll(*pass, survey_, limits_.target.max_rank)) roll_if_affordable(*pass);
    }
    return std::ranges::any_of(passes, &Pass::is_loop);
  }

 private:
  bool is_prepared(const Step& step) const {
    return has_trait(&survey_.node(step.position), Operator::kPrepared);
  }

  int64_t saved_load(const Pass& pass) const {
    int64_t nodes = nodes_per_tile(pass);
    for (const Step& step : pass.steps) nodes += is_prepared(step) ? kNodesPerPrepared : 0;
    return nodes * (pass.tiles - 1);
  }

  bool is_worth_it(const Pass& pass) const { return saved_load(pass) >= limits_.target.loops_from_nodes; }

  void roll_if_affordable(Pass& pass) {
    const double stacks = stack_bytes(pass);
    if (stacks > 0 && pass.stored_bytes + stacks > ceiling_) return;
    Weights weights = weights_of(pass);
    double copies = 0;
    for (const Value* weight : weights) {
      // The last pass to take a weight frees the original.
      if (unrolled_readers_[weight] > 1 || survey_.uses().of(weight).size() != 1)
        copies += survey_.size(weight).bytes;
    }
    const auto saved = static_cast<double>(kBytesPerNode * nodes_per_tile(pass) * (pass.tiles - 1));
    const bool adds_host_memory =
        limits_.target.on_cpu && std::isfinite(spare_bytes_) && stacks + copies > saved;
    if (adds_host_memory || copies > std::min(saved, spare_bytes_)) return;
    spare_bytes_ -= copies;
    for (const Value* weight : weights) --unrolled_readers_[weight];
    pass.own_weights = std::move(weights);
    pass.is_loop = true;
  }

  // Beyond the results themselves. Infinite if a stack would pass the element limit.
  double stack_bytes(const Pass& pass) {
    double bytes = 0;
    for (const Step& step : pass.steps) {
      if (step.role != Step::Role::kStitch) continue;
      for (const int index : step.outputs) {
        if (index == kWholeValue) continue;
        const Part& part = pass.parts[index];
        const Survey::Size& size = survey_.size(part.value);
        const double ratio = stack_ratio(pass, part, survey_.domain());
        const double share = bytes_of_piece(part.value, survey_, plan_) / size.bytes;
        if (size.elements * ratio * share > static_cast<double>(limits_.element_limit(""))) return INFINITY;
        bytes += (2 * ratio - 1) * size.bytes;
      }
    }
    return bytes;
  }

  // Those that a body would have to hold itself. A caller may override the initializer of an input.
  Weights weights_of(const Pass& pass) const {
    Weights weights;
    for (const Step& step : pass.steps) {
      if (!limits_.target.on_cpu || !is_prepared(step)) continue;
      const Values& inputs = survey_.node(step.position).inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (step.inputs[i] == kWholeValue && inputs[i] != nullptr && inputs[i]->initializer &&
            std::ranges::count(inputs_, inputs[i]) == 0)
          weights.insert(inputs[i]);
      }
    }
    return weights;
  }

  const Values& inputs_;
  Plan& plan_;
  Survey& survey_;
  const Limits& limits_;
  double ceiling_;
  double spare_bytes_;
  std::unordered_map<const Value*, int> unrolled_readers_;  // passes
};

}  // namespace

bool choose_loops(const Model& model, Plan& plan, Survey& survey, const TileGoals& goals) {
  const Target& target = goals.limits.target;
  const bool has_loop = target.max_loop_opset == 0 || model.opset() <= target.max_loop_opset;
  return target.loops_from_nodes > 0 && has_loop && Chooser(model, plan, survey, goals).run();
}

}  // namespace onnxfit
