#include "tile/loops.h"

#include <algorithm>

#include "tile/rolled.h"
#include "tile/sizing.h"

namespace onnxfit {
namespace {

// A node that a runtime prepares takes as long to load as very many others.
constexpr int64_t kNodesPerPrepared = 16;

class Chooser {
 public:
  Chooser(const Model& model, Plan& plan, Survey& survey, const TileGoals& goals)
      : inputs_(model.graph().inputs),
        plan_(plan),
        survey_(survey),
        limits_(goals.limits),
        spare_bytes_(goals.live_bytes > 0 ? goals.live_bytes - plan.peak : INFINITY) {}

  void run() {
    std::vector<Pass*> passes;
    for (RegionPlan& region : plan_.regions) {
      for (Pass& pass : region.passes) {
        passes.push_back(&pass);
        for (const Value* weight : weights_of(pass)) ++unrolled_readers_[weight];
      }
    }
    std::ranges::stable_sort(passes, std::greater(), [&](const Pass* pass) { return saved_nodes(*pass); });
    for (Pass* pass : passes) {
      if (saved_nodes(*pass) >= limits_.target.loops_from_nodes &&
          can_roll(*pass, survey_, limits_.target.max_rank) && has_room_to_stack(*pass) &&
          take_weights(*pass))
        pass->is_loop = true;
    }
  }

 private:
  bool is_prepared(const Step& step) const {
    return has_trait(&survey_.node(step.position), Operator::kPrepared);
  }

  int64_t saved_nodes(const Pass& pass) const {
    int64_t nodes = 0;
    for (const Step& step : pass.steps) nodes += is_prepared(step) ? kNodesPerPrepared : 1;
    return nodes * (pass.tiles - 1);
  }

  bool has_room_to_stack(const Pass& pass) {
    double added = 0;
    for (const Step& step : pass.steps) {
      for (const int index : step.role == Step::Role::kStitch ? step.outputs : std::vector<int>()) {
        if (index == kWholeValue) continue;
        const Part& part = pass.parts[index];
        const Survey::Size& size = survey_.size(part.value);
        const double ratio = stack_ratio(pass, part, survey_.domain());
        const double largest =
            size.elements * ratio * bytes_of_piece(part.value, survey_, plan_) / size.bytes;
        if (largest > static_cast<double>(limits_.element_limit(""))) return false;
        added += (2 * ratio - 1) * size.bytes;
      }
    }
    return added == 0 || pass.stored_bytes + added <= plan_.peak;
  }

  // Those that a body would have to hold itself. A caller may override the initializer of an input.
  std::unordered_set<const Value*> weights_of(const Pass& pass) const {
    std::unordered_set<const Value*> weights;
    for (const Step& step : pass.steps) {
      if (!limits_.target.weights_in_loops || !is_prepared(step)) continue;
      const Values& inputs = survey_.node(step.position).inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (step.inputs[i] == kWholeValue && inputs[i] != nullptr && inputs[i]->initializer &&
            std::ranges::count(inputs_, inputs[i]) == 0)
          weights.insert(inputs[i]);
      }
    }
    return weights;
  }

  // The last pass to take a weight frees the original. Copies must cost less than the nodes that they save.
  bool take_weights(Pass& pass) {
    std::unordered_set<const Value*> weights = weights_of(pass);
    double bytes = 0;
    for (const Value* weight : weights) {
      if (unrolled_readers_[weight] > 1 || survey_.uses().of(weight).size() != 1)
        bytes += survey_.size(weight).bytes;
    }
    const auto saved = static_cast<double>(kBytesPerNode * (pass.tiles - 1) * std::ssize(pass.steps));
    if (bytes > 0 && bytes > std::min(saved, spare_bytes_)) return false;
    spare_bytes_ -= bytes;
    for (const Value* weight : weights) --unrolled_readers_[weight];
    pass.own_weights = std::move(weights);
    return true;
  }

  const Values& inputs_;
  Plan& plan_;
  Survey& survey_;
  const Limits& limits_;
  double spare_bytes_;
  std::unordered_map<const Value*, int> unrolled_readers_;  // passes
};

}  // namespace

void choose_loops(const Model& model, Plan& plan, Survey& survey, const TileGoals& goals) {
  if (goals.limits.target.loops_from_nodes > 0) Chooser(model, plan, survey, goals).run();
}

}  // namespace onnxfit
