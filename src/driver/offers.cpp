#include "driver/offers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "cost/streaming.h"
#include "cost/timeline.h"
#include "plan/recompute.h"

namespace onnxfit {
namespace {

// Values of these shares of the least peak so far are recomputed, in one more variant each.
constexpr std::array kRecomputedShares = {0.25, 0.125};
// And those of this share are kept in shards, so that joining them does not hold them twice.
constexpr double kShardShare = 0.25;
// The planner's bytes are an estimate, which the account may undercut.
constexpr double kLeastShareOfEstimate = 0.75;

// A plan is dropped beside one that is no slower and this much smaller.
constexpr double kClearGain = 0.8;
constexpr int64_t kManyNodes = 4000;
constexpr int64_t kMaxNodesToCutAgain = 8000;

double least_of(Draft& draft) { return draft.restored().planner->least_bytes(false); }

void add_variants(Offers& offers, const Model& original, const FitSettings& settings) {
  const auto add = [&](const Variant& variant) -> Draft& {
    return offers.drafts.emplace_back(original, settings, variant, false);
  };
  Draft& first = add({});
  const bool has_budget = settings.limits.has_budget();
  if (has_budget && first.restored().has_spent_time) add({.spends_time = false});
  if (has_budget && !first.restored().recipes.empty()) add({.computes_masks = false});

  Variant best;
  double least = least_of(first);
  size_t recomputed = 0;
  const auto try_recomputing = [&](double bytes) {
    const size_t count = find_recomputations(first.restored().planner->ledger(), bytes).size();
    if (count == 0 || std::exchange(recomputed, count) == count) return;
    const Variant variant{.recomputes_from = bytes};
    if (const double reached = least_of(add(variant)); reached < least)
      std::tie(best, least) = std::pair(variant, reached);
  };
  try_recomputing(INFINITY);
  if (!has_budget || std::isinf(least)) return;
  for (const double share : kRecomputedShares) try_recomputing(share * least);
  best.shards_from = kShardShare * least;
  add(best);
}

// Pricing one means planning the tiles of the first cut too.
bool is_worth_second_cut(const Stage::Cost& cost, Planner& planner, double least) {
  if (std::isinf(least)) return true;
  if (cost.nodes > planner.ledger().count() + kMaxNodesToCutAgain) return false;
  const std::optional<Route> single = planner.fastest({cost.bytes, false});
  return single ? cost.seconds < kClearGain * single->cost.seconds : cost.bytes < kClearGain * least;
}

void add_routes(Draft& draft, std::vector<Offer>& all) {
  Compilation& compilation = draft.restored();
  Planner& planner = *compilation.planner;
  const Limits& limits = compilation.settings.limits;
  const RuntimeModel& runtime = limits.target.runtime;
  const Timeline::Weights weights =
      timeline_of(compilation.model.graph(), limits.target, over_profile(compilation.domain)).weights;
  // Folded constants may turn into tiles.
  auto fixed =
      static_cast<double>(leaves_weights_in_file(runtime) ? 0 : std::min(weights.stored, weights.held));
  for (const Value* input : compilation.model.graph().inputs)
    fixed += input->initializer ? 0 : planner.ledger().size(input).bytes;
  // A memory pattern that nothing avoids holds the tensors once more.
  const double repeated = runtime.arena == RuntimeModel::Arena::kTouched && runtime.memory_pattern &&
                                  !limits.target.may_avoid_pattern(compilation.model.opset())
                              ? 1
                              : 0;
  const double outputs = planner.ledger().width(planner.ledger().count());
  std::set<double> seen;
  const bool loops_are_dear = limits.has_budget() && limits.target.has_loops(compilation.model.opset()) &&
                              (runtime.subgraph_bytes > 0 || weights.filters > 0);
  std::vector goals = {Goal(), Goal{.may_cut_again = true}};
  if (loops_are_dear) goals.push_back({.is_frugal = true});
  const double least = planner.least_bytes(false);
  for (Goal goal : goals) {
    for (const double bound : planner.bounds(goal.may_cut_again)) {
      goal.bytes = bound;
      const std::optional<Route> route = planner.fastest(goal);
      if (!route || route->cost.is_cut_again != goal.may_cut_again) continue;
      const Stage::Cost& cost = route->cost;
      if (goal.may_cut_again && !is_worth_second_cut(cost, planner, least)) continue;
      if (cost.nodes > planner.ledger().count() + kMaxTiledNodes || !seen.insert(cost.seconds).second)
        continue;
      const double aside = planner.ledger().width(0);
      const double peak = std::max(aside, cost.bytes - aside);
      const double price = fixed +
                           kLeastShareOfEstimate * (peak + repeated * std::max(cost.bytes - outputs, 0.0)) +
                           static_cast<double>(runtime.fixed_bytes(ceil_div(cost.nodes, 2), cost.loops));
      all.push_back({&draft, goal, rounded_seconds(cost.seconds), whole_number(fixed + cost.bytes), cost,
                     whole_number(price)});
    }
  }
}

// Pricing takes as long as a plan is large. So a large one must gain clearly on the faster ones, or be the
// smallest.
void drop_needless(std::vector<Offer>& all) {
  double smallest = INFINITY;
  for (const Offer& offer : all)
    smallest = std::min(smallest, offer.goal.may_cut_again ? INFINITY : offer.cost.bytes);
  std::map<std::pair<bool, bool>, double> least;
  std::erase_if(all, [&](const Offer& offer) {
    // The figures of a second cut are only hopes, and frugal forms save what the planner does not count.
    double& before =
        least.try_emplace({offer.goal.may_cut_again, offer.goal.is_frugal}, INFINITY).first->second;
    const double bytes = offer.cost.bytes;
    const bool is_needless = offer.cost.nodes > kManyNodes
                                 ? bytes >= (bytes == smallest ? 1 : kClearGain) * before
                                 : before < kClearGain * bytes && !offer.goal.may_cut_again;
    if (!is_needless) before = std::min(before, bytes);
    return is_needless;
  });
}

}  // namespace

Offers list_offers(const Model& original, const FitSettings& settings) {
  Offers offers;
  add_variants(offers, original, settings);
  for (Draft& draft : offers.drafts) add_routes(draft, offers.all);
  const bool wants_few_tiles = settings.limits.target.runtime.least_tile_bytes == 0;
  std::ranges::stable_sort(offers.all, {}, [&](const Offer& offer) {
    return std::tuple(offer.seconds, wants_few_tiles ? offer.cost.tiles : 0, offer.tensor_bytes);
  });
  drop_needless(offers.all);
  return offers;
}

}  // namespace onnxfit
