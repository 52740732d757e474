#include "tile/planner.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tile/search.h"

namespace onnxfit {
namespace {

// Tiles of many sizes come and go, and leave gaps in a runtime's arena. So plans aim below the budget, and
// far below it unless that takes this many times as long.
constexpr double kShareOfBudget = 0.85;
constexpr std::array kSafeShares = {0.6};
// There, all pages that the arena ever touched stay resident: up to twice what was in use at once.
constexpr std::array kSafeSharesOnCpu = {0.5, 0.6, 0.7};
constexpr double kCostOfSafety = 2;
constexpr double kFarOff = 1.5;
// The sizes from which values may become virtual, as halvings of the budget.
constexpr int kFirstLevel = 2;
constexpr int kLastLevel = 7;

// How much cheaper one cut through the whole batch must look. Small batches use a device less well than it
// seems.
constexpr double kCostOfSmallBatches = 2;

Candidates at_least(Survey& survey, double bytes) {
  return [&survey, bytes](const Value* value) { return survey.size(value).bytes >= bytes; };
}

double added_seconds(const Plan& plan) {
  double seconds = 0;
  for (const RegionPlan& region : plan.regions) seconds += region.seconds - region.seconds_before;
  return seconds;
}

// The sizes of the values between `low` and `high` bytes differ, so two thresholds give different plans.
bool has_sizes_between(Survey& survey, double low, double high) {
  return std::ranges::any_of(survey.lifetimes(), [&](const Lifetime& one) {
    return low <= static_cast<double>(one.bytes) && static_cast<double>(one.bytes) < high;
  });
}

TileGoals with_room(TileGoals goals, double share) {
  goals.spare_bytes = goals.live_bytes * (1 - share);
  goals.live_bytes *= share;
  goals.with_scratch = true;
  return goals;
}

auto rank(const Plan& plan, const TileGoals& goals) {
  return std::tuple(plan.largest, plan.nodes > kMaxTiledNodes, std::max(plan.peak, goals.live_bytes),
                    added_seconds(plan));
}

// Lets ever smaller values be virtual. Stops at a plan that adds little enough time, at the level after one
// that works, or after two that bring nothing.
Plan best_of_levels(Survey& survey, const TileGoals& goals, const Progress& progress,
                    double enough_seconds = 0) {
  Plan best;
  for (int level = kFirstLevel, idle = 0; level <= kLastLevel && idle < 2; ++level) {
    const double threshold = std::ldexp(goals.live_bytes, -level);
    if (level > kFirstLevel && !has_sizes_between(survey, threshold, 2 * threshold)) continue;
    Plan plan = search_plan(survey, goals, at_least(survey, threshold), progress);
    const bool is_better = level == kFirstLevel || rank(plan, goals) < rank(best, goals);
    if (is_better) best = std::move(plan);
    if (keeps_goals(best, goals) && added_seconds(best) < enough_seconds) break;
    if (survey.interface_bytes() > goals.live_bytes) break;
    idle = keeps_goals(best, goals) || !is_better ? idle + 1 : 0;
  }
  return best;
}

// What is computed from a batch, or is made for each of its entries, as a mask is.
std::unordered_set<const Value*> batched_values(Survey& survey) {
  std::unordered_set<const Value*> batched;
  Shape batches;
  const auto has_rows = [](const Value* value) { return value->fact.shape && value->rank() > 1; };
  for (const Value* input : survey.graph().inputs) {
    if (input->initializer || !has_rows(input) || survey.domain().ranges().upper(input->shape()[0]) <= 1)
      continue;
    batched.insert(input);
    batches.push_back(input->shape()[0]);
  }
  for (const Node* node : survey.graph().nodes) {
    const bool reads_batch =
        std::ranges::any_of(node->inputs, [&](const Value* value) { return batched.contains(value); });
    for (const Value* output : node->outputs) {
      if (output == nullptr || output->fact.contents) continue;
      if (reads_batch || (has_rows(output) && std::ranges::count(batches, output->shape()[0]) > 0))
        batched.insert(output);
    }
  }
  return batched;
}

// Runs all of that on a few entries at a time, if that needs no margin or fold.
std::optional<Plan> by_batch(Survey& survey, const TileGoals& goals, const Progress& progress) {
  const std::unordered_set<const Value*> batched = batched_values(survey);
  const auto is_batched = [&](const Value* value) { return batched.contains(value); };
  if (batched.empty()) return std::nullopt;
  Plan plan = plan_storing_least(survey, goals, is_batched, progress);
  const auto only_maps = [](const Step& step) { return step.transfer->factor.kind == Factor::Kind::kMap; };
  for (const RegionPlan& region : plan.regions) {
    for (const Pass& pass : region.passes) {
      if (pass.lead > 0 || !std::ranges::all_of(pass.steps, only_maps)) return std::nullopt;
    }
  }
  return plan.stores_too_much || plan.regions.empty() ? std::nullopt : std::optional(std::move(plan));
}

// The plan, or one far below the budget if that is worth its time.
Plan safer(Plan plan, Survey& survey, const TileGoals& goals, const Progress& progress) {
  const double worth = kCostOfSafety * added_seconds(plan) + (kCostOfSafety - 1) * survey.total_seconds();
  for (const double share :
       goals.limits.target.on_cpu ? std::span<const double>(kSafeSharesOnCpu) : kSafeShares) {
    const TileGoals safe = with_room(goals, share);
    if (keeps_goals(plan, safe)) break;
    Plan other = best_of_levels(survey, safe, progress, worth);
    if (keeps_goals(other, safe) && added_seconds(other) < worth) return other;
  }
  return plan;
}

// The plan, or a better one that goes up to the budget and counts tensors alone.
Plan tighter(Plan plan, Survey& survey, const TileGoals& goals, const Progress& progress) {
  // A little more room would not rescue a plan that is far off, but its tiles may be cut again.
  if (!plan.stores_too_much && plan.peak > kFarOff * goals.live_bytes) return plan;
  Plan other = best_of_levels(survey, goals, progress);
  return rank(other, goals) <= rank(plan, goals) ? other : plan;
}

}  // namespace

bool keeps_goals(const Plan& plan, const TileGoals& goals) {
  return plan.largest == 0 && plan.nodes <= kMaxTiledNodes &&
         (goals.live_bytes == 0 || plan.peak <= goals.live_bytes);
}

Plan plan_tiles(Survey& survey, const TileGoals& goals, const Progress& progress) {
  if (goals.live_bytes == 0) {
    const double threshold = goals.limits.target.fuses_attention ? INFINITY : kUnkindBytes;
    return search_plan(survey, goals, at_least(survey, threshold), progress);
  }
  const TileGoals aim = with_room(goals, kShareOfBudget);
  Plan roomy = best_of_levels(survey, aim, progress);
  const std::optional<Plan> batches = goals.is_first_cut ? by_batch(survey, aim, progress) : std::nullopt;
  if (batches && keeps_goals(*batches, aim) &&
      (!keeps_goals(roomy, aim) || kCostOfSmallBatches * added_seconds(*batches) < added_seconds(roomy)))
    roomy = *batches;
  if (keeps_goals(roomy, aim)) return safer(std::move(roomy), survey, goals, progress);

  if (keeps_goals(roomy, goals)) return roomy;
  Plan tight = tighter(std::move(roomy), survey, goals, progress);
  // Of all first cuts, that one leaves the most to a second.
  return batches && !keeps_goals(tight, goals) ? *batches : tight;
}

bool has_plan(Survey& survey, const TileGoals& goals) {
  return keeps_goals(goals.live_bytes == 0 ? plan_tiles(survey, goals, ignore_progress)
                                           : best_of_levels(survey, goals, ignore_progress, INFINITY),
                     goals);
}

}  // namespace onnxfit
