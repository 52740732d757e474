#include "driver/fit.h"

#include <algorithm>

#include "analysis/inference.h"
#include "analysis/memory.h"
#include "driver/inspect.h"
#include "rewrite/algebra.h"
#include "rewrite/attention.h"
#include "rewrite/fallback.h"
#include "rewrite/guard.h"
#include "rewrite/shapes.h"
#include "support/units.h"
#include "tile/emit.h"
#include "tile/explain.h"
#include "tile/narrow.h"
#include "tile/planner.h"

namespace onnxfit {
namespace {

// Each round can cut the tiles of the one before along another axis.
constexpr int kMaxRounds = 3;
// A tensor that takes this share of the budget is worth a rewrite.
constexpr int64_t kLargeShare = 8;
// And one that takes less than this share is never cut.
constexpr int64_t kSmallShare = 160;

class Fitter {
 public:
  Fitter(Model& model, const FitSettings& settings)
      : model_(model),
        settings_(settings),
        limits_(settings.limits),
        domain_(infer(model, settings.profile)) {
    policy_ = {
        {}, [this](const Value& value) { return is_large(value, kLargeShare); }, limits_.element_limit("")};
    if (settings.exact_only) return;
    policy_.forms = limits_.target.attention;
    if (settings.kernels) policy_.forms.insert(policy_.forms.begin(), own_attention());
  }

  std::vector<RewriteRecord> run() {
    // Precision comes first: it changes the bytes, and which fused operators apply.
    if (settings_.lower_precision) {
      add(settings_.lower_precision(model_));
      domain_ = infer(model_, settings_.profile);
    }
    weight_bytes_ = memory_use(model_.graph(), over_profile(domain_)).weight_bytes;
    fits_ = keeps_limits(model_, domain_, limits_);
    bool worth_it = !fits_;
    for (Graph* graph : graphs()) {
      worth_it = expose_attention(model_, domain_, *graph, policy_) || worth_it;
      worth_it = worth_it || would_fuse_attention(model_, *graph, domain_, policy_);
    }
    if (!worth_it) return std::move(records_);

    detach_shapes(model_, domain_);
    for (Graph* graph : graphs()) {
      if (!settings_.exact_only) add(contract_sums(model_, domain_, *graph, policy_.is_large));
      remove_unused(*graph);
      add(fuse_attention(model_, domain_, *graph, policy_));
      for (int round = 0; round < kMaxRounds && !fits_; ++round) {
        const std::vector<RewriteRecord> narrowed =
            narrow_to_selections(model_, domain_, *graph, policy_.is_large);
        if (narrowed.empty()) break;
        add(narrowed);
      }
    }
    if (!fits_) tile();
    remove_unused(model_.graph());
    guard_assumptions(model_, domain_);
    const int64_t fallback_bytes = limits_.memory ? live_budget() / (8 * kLargeShare) : kUnbounded;
    add_attention_fallbacks(model_, domain_, std::min(limits_.element_limit(""), fallback_bytes / 4));
    return std::move(records_);
  }

 private:
  std::vector<Graph*> graphs() { return reachable_graphs(model_.graph()); }
  void add(const std::vector<RewriteRecord>& records) {
    records_.insert(records_.end(), records.begin(), records.end());
  }
  int64_t live_budget() const { return limits_.memory.value_or(0) - weight_bytes_; }

  bool is_large(const Value& value, int64_t share) const {
    const int64_t bytes = bytes_of(value.fact, over_profile(domain_));
    if (fits_ || bytes == kUnbounded) return false;
    return elements_of(value.fact, over_profile(domain_)) >
               limits_.element_limit(value.producer != nullptr ? value.producer->op : "") ||
           bytes >= (limits_.memory ? live_budget() / share : whole_number(kUnkindBytes));
  }

  // What is left of the budget inside each graph, outer graphs first.
  std::vector<std::pair<Graph*, double>> budgets() {
    std::vector<std::pair<Graph*, double>> all = {{&model_.graph(), limits_.memory ? live_budget() : 0}};
    const Measure measure = over_profile(domain_);
    for (size_t i = 0; i < all.size(); ++i) {
      const auto [graph, budget] = all[i];
      if (std::ranges::all_of(graph->nodes, [](const Node* node) { return node->subgraphs().empty(); }))
        continue;
      for (const MemoryUse::Step& step : memory_use(*graph, measure).steps) {
        for (Graph* subgraph : reachable_subgraphs(*step.node)) {
          const int64_t outside = step.live_bytes - memory_use(*subgraph, measure).peak_live_bytes;
          all.emplace_back(subgraph, std::clamp(budget - static_cast<double>(outside), budget / 4, budget));
        }
      }
    }
    return all;
  }

  // Returns whether anything was cut. The first failure is kept, since it speaks of the user's own tensors.
  bool tile_once() {
    bool changed = false;
    const std::vector<std::pair<Graph*, double>> all = budgets();
    for (auto at = all.rbegin(); at != all.rend(); ++at) {
      const TileGoals goals{limits_, at->second, settings_.exact_only};
      Survey survey(*at->first, domain_);
      const Plan plan = plan_tiles(survey, goals, settings_.progress);
      if (!keeps_goals(plan, goals) && failure_.empty()) {
        failure_ = explain_failure(survey, plan, goals,
                                   static_cast<double>(limits_.memory.value_or(0)) - goals.live_bytes);
      }
      // An inner graph's budget is only an estimate.
      if (!keeps_goals(plan, goals) && plan.stores_too_much &&
          (plan.largest > 0 || at->first == &model_.graph()))
        throw DoesNotFit(failure_);
      if (plan.regions.empty()) continue;
      if (tiled_nodes(plan) + std::ssize(at->first->nodes) > kMaxTiledNodes) {
        throw DoesNotFit(!failure_.empty()
                             ? failure_
                             : fmt::format("these limits need {} nodes in tiles, and onnxfit emits at most "
                                           "{}; raise --max-elements or --memory",
                                           format_count(tiled_nodes(plan)), format_count(kMaxTiledNodes)));
      }
      add(emit_plan(model_, *at->first, survey, plan, settings_.progress));
      changed = true;
    }
    return changed;
  }

  void tile() {
    if (limits_.memory && live_budget() <= 0) {
      throw DoesNotFit(fmt::format(
          "the weights alone take {}, and the budget is {}; raise --memory, or halve them with --fp16",
          format_bytes(weight_bytes_), format_bytes(*limits_.memory)));
    }
    for (int round = 0; round < kMaxRounds && tile_once(); ++round) {
      remove_unused(model_.graph());
      Domain next = infer(model_, settings_.profile);
      // If this is the last round, what its inference assumed was used for no rewrite.
      if (keeps_limits(model_, next, limits_)) return;
      next.inherit(domain_);
      domain_ = std::move(next);
      detach_shapes_of(model_, domain_, [&](const Value& value) { return is_large(value, kSmallShare); });
    }
    if (!failure_.empty()) throw DoesNotFit(failure_);
  }

  Model& model_;
  const FitSettings& settings_;
  const Limits& limits_;
  Domain domain_;
  AttentionPolicy policy_;
  bool fits_ = false;
  int64_t weight_bytes_ = 0;
  std::string failure_;
  std::vector<RewriteRecord> records_;
};

}  // namespace

std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings) {
  return Fitter(model, settings).run();
}

}  // namespace onnxfit
