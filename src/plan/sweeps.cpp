#include "plan/sweeps.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "plan/merge.h"
#include "plan/sizing.h"

namespace onnxfit {
namespace {

// A value under this share of the allowance is stored, unless it is computed from tiles.
constexpr double kSmallShare = 1.0 / 16;
// A node that runs whole holds about this many values of its result's size.
constexpr double kValuesAlive = 3;
// Nodes that another pass would compute are taken to be this much slower than whole.
constexpr double kCostOfTiling = 1.25;
// These bound the work on one attempt.
constexpr int kMaxSinks = 32;
constexpr int kMaxSinksOfAny = 4;  // length
constexpr int kMaxSinksTimesNodes = 8192;
constexpr int kMaxRounds = 8;
constexpr size_t kMaxStoredAncestors = 32;

class SweepFinder {
 public:
  SweepFinder(const Attempt& attempt, Ledger& ledger, Plan& plan)
      : attempt_(attempt),
        ledger_(ledger),
        survey_(ledger.survey()),
        plan_(plan),
        tracer_(survey_, plan, ledger.rules().exact_only) {}

  std::optional<std::vector<Pass>> run() {
    for (int position = attempt_.begin; position < attempt_.end; ++position) {
      if (starts_recomputed(position)) plan_.storage[position] = Storage::kRecomputed;
    }
    // Each round stores what stood in the way of the one before.
    for (int round = 0; round < kMaxRounds; ++round) {
      has_changed_ = false;
      std::optional<std::vector<PassGroup>> groups = choose_modes();
      if (!groups) break;
      if (!has_changed_) return merged_passes(std::move(*groups), survey_, tracer_);
    }
    return std::nullopt;
  }

 private:
  // Lower is better: whether it needs a second cut, how far it is over the allowance, and its time.
  using Score = std::tuple<bool, double, double>;

  bool is_recomputed(const Value* value) const { return tracer_.storage_of(value) == Storage::kRecomputed; }

  bool starts_recomputed(int position) {
    const Ledger::Entry& entry = ledger_.entry(position);
    const Node& node = survey_.node(position);
    const auto is_inner = [&](const Value* value) {
      return value == nullptr || ledger_.last_read(value) < attempt_.end;
    };
    const bool is_wanted =
        !is_small(position) || plan_.storage[position] == Storage::kShards ||
        ledger_.costs().is_fused(node.output()) ||
        std::ranges::any_of(entry.reads, [&](const Value* value) { return is_recomputed(value); });
    const bool is_size = node.output() != nullptr && node.output()->fact.contents && !entry.must_be_cut;
    return is_wanted && !is_size && std::ranges::all_of(node.outputs, is_inner) && survey_.can_tile(position);
  }

  bool needs_tiles(int position) const {
    if (plan_.storage[position] != Storage::kWhole) return plan_.storage[position] == Storage::kShards;
    const Ledger::Entry& entry = ledger_.entry(position);
    return entry.must_be_cut || entry.must_be_cut_inside ||
           std::ranges::any_of(
               entry.reads, [&](const Value* value) { return tracer_.storage_of(value) != Storage::kWhole; });
  }

  bool wants_tiles(int position) const {
    const Ledger::Entry& entry = ledger_.entry(position);
    return plan_.storage[position] == Storage::kWhole &&
           entry.workspace_bytes + entry.entry_bytes > std::max(attempt_.allowance, entry.result_bytes);
  }

  bool can_store(const Obstacle& obstacle) {
    const bool has_shards = ledger_.stored().shards.contains(obstacle.value);
    if (has_shards) return !obstacle.needs_whole;
    return !ledger_.is_oversize(obstacle.value) && !ledger_.costs().is_fused_score(obstacle.value);
  }

  bool is_small(int position) const {
    const Ledger::Entry& entry = ledger_.entry(position);
    return !entry.must_be_cut &&
           entry.result_bytes + entry.workspace_bytes < kSmallShare * attempt_.allowance;
  }

  // So the pass ends at the node that made them small. That one may fold, which the nodes after it cannot.
  std::set<int> with_small_ancestors(int position) {
    std::set<int> all = {position};
    for (std::vector<int> pending = {position}; !pending.empty() && is_small(position);) {
      const Ledger::Entry& entry = ledger_.entry(pending.back());
      pending.pop_back();
      for (const Value* value : entry.reads) {
        if (is_recomputed(value) && ledger_.size(value).bytes <= entry.result_bytes &&
            can_store({value, true}) && all.insert(survey_.position(value)).second)
          pending.push_back(survey_.position(value));
      }
    }
    return all;
  }

  // If a value and all that it is computed from can run whole within the allowance, that is faster.
  std::set<int> with_ancestors(int position) {
    const double bytes = ledger_.entry(position).result_bytes;
    std::set<int> all = {position};
    std::vector<int> pending = {position};
    while (!pending.empty()) {
      const Ledger::Entry& entry = ledger_.entry(pending.back());
      if (!ledger_.can_run_whole(pending.back()) ||
          ledger_.costs().is_fused_score(survey_.node(pending.back()).output()) ||
          kValuesAlive * std::max(bytes, entry.result_bytes) + entry.workspace_bytes > attempt_.allowance ||
          all.size() > kMaxStoredAncestors)
        return with_small_ancestors(position);
      pending.pop_back();
      for (const Value* value : entry.reads) {
        if (is_recomputed(value) && all.insert(survey_.position(value)).second)
          pending.push_back(survey_.position(value));
      }
    }
    return all;
  }

  void store(const Value* value) {
    if (!is_recomputed(value)) return;
    has_changed_ = true;
    for (const int position : with_ancestors(survey_.position(value)))
      plan_.storage[position] = ledger_.stored().storage[position];
  }

  std::optional<Score> score_of(const Traced& traced, const std::set<int>& normalizers) {
    double stored = 0;
    std::set<const Value*> obstacles;
    for (const Obstacle& obstacle : traced.obstacles) {
      if (!can_store(obstacle)) return std::nullopt;
      // Its pieces or its operand are there beside it.
      if (obstacles.insert(obstacle.value).second) stored += 2 * ledger_.size(obstacle.value).bytes;
    }
    // A fold would take apart what the runtime fuses.
    for (const Step& step : traced.pass.steps) {
      if (step.transfer->factor.kind != Factor::Kind::kMap &&
          ledger_.costs().is_fused_score(survey_.node(step.position).input(0)))
        return std::nullopt;
    }
    const auto passes =
        static_cast<double>(1 + obstacles.size() + std::ranges::count_if(traced.normalizers, [&](int one) {
                              return !normalizers.contains(one);
                            }));
    const double results = ledger_.entry(traced.pass.steps.back().position).result_bytes;
    std::optional<Score> best;
    for (const Rung& rung : rungs_of(traced.pass, ledger_, plan_)) {
      const Score score(rung.is_cut_again, std::max(rung.bytes - results + stored - attempt_.allowance, 0.0),
                        rung.usual.seconds * passes + kCostOfTiling * unseen_seconds(obstacles));
      if (!best || score < *best) best = score;
    }
    return best;
  }

  // Of all that comes before an obstacle, which another pass would have to compute.
  double unseen_seconds(const std::set<const Value*>& obstacles) {
    int last = attempt_.begin - 1;
    for (const Value* value : obstacles) last = std::max(last, survey_.position(value));
    while (std::ssize(seconds_before_) <= last + 1 - attempt_.begin) {
      const int position = attempt_.begin + static_cast<int>(seconds_before_.size()) - 1;
      seconds_before_.push_back(seconds_before_.back() + ledger_.entry(position).seconds);
    }
    return seconds_before_[last + 1 - attempt_.begin];
  }

  std::optional<PassGroup> best_mode(int position, bool for_statistics, const std::set<int>& normalizers) {
    std::optional<PassGroup> best;
    Score best_score;
    for (const Transfer& mode : survey_.modes(position)) {
      const bool folds = mode.factor.kind == Factor::Kind::kReduce;
      if (for_statistics ? mode.factor.kind != Factor::Kind::kNormalize
                         : folds && plan_.storage[position] == Storage::kShards)
        continue;
      const Sink sink{position, &mode,
                      for_statistics ? Step::Role::kStatistics
                      : folds        ? Step::Role::kFold
                                     : Step::Role::kStitch};
      std::optional<Traced> traced = tracer_.trace({&sink, 1});
      const std::optional<Score> score = traced ? score_of(*traced, normalizers) : std::nullopt;
      if (!traced || !score || (best && *score >= best_score)) continue;
      best = {{sink}, std::move(*traced)};
      best_score = *score;
    }
    return best;
  }

  // For a node that has no mode.
  bool run_whole(int position) {
    if (!ledger_.can_run_whole(position)) return false;
    has_changed_ = has_changed_ || plan_.storage[position] != Storage::kWhole;
    plan_.storage[position] = Storage::kWhole;
    for (const Value* value : ledger_.entry(position).reads) {
      if (is_recomputed(value) && !can_store({value, true})) return false;
      store(value);
    }
    return true;
  }

  bool stores_too_much(int position) {
    const auto is_too_large = [&](const Value* value) {
      return value != nullptr && !can_store({value, false});
    };
    return plan_.storage[position] != Storage::kRecomputed &&
           std::ranges::any_of(survey_.node(position).outputs, is_too_large);
  }

  // From the last node back, since each pass says whose statistics it needs.
  std::optional<std::vector<PassGroup>> choose_modes() {
    std::vector<PassGroup> groups;
    std::set<int> normalizers;
    const int most =
        std::clamp(kMaxSinksTimesNodes / (attempt_.end - attempt_.begin), kMaxSinksOfAny, kMaxSinks);
    for (int at = attempt_.end - 1; at >= attempt_.begin; --at) {
      if (stores_too_much(at) || std::ssize(groups) > most) return std::nullopt;
      for (const bool for_statistics : {false, true}) {
        if (for_statistics ? !normalizers.contains(at) : !needs_tiles(at) && !wants_tiles(at)) continue;
        std::optional<PassGroup> group = best_mode(at, for_statistics, normalizers);
        if (!group) {
          if (!run_whole(at)) return std::nullopt;
          continue;
        }
        for (const Obstacle& obstacle : group->traced.obstacles) store(obstacle.value);
        normalizers.insert(group->traced.normalizers.begin(), group->traced.normalizers.end());
        group->traced.pass.position = at;
        groups.push_back(std::move(*group));
      }
    }
    std::ranges::reverse(groups);
    return groups;
  }

  Attempt attempt_;
  Ledger& ledger_;
  Survey& survey_;
  Plan& plan_;
  Tracer tracer_;
  bool has_changed_ = false;
  std::vector<double> seconds_before_ = {0};
};

}  // namespace

std::optional<std::vector<Pass>> find_passes(const Attempt& attempt, Ledger& ledger, Plan& plan) {
  return SweepFinder(attempt, ledger, plan).run();
}

}  // namespace onnxfit
