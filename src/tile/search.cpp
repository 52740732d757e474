#include "tile/search.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tile/regions.h"
#include "tile/schedule.h"
#include "tile/sizing.h"

namespace onnxfit {
namespace {

// Tiles of this size keep an accelerator busy, and leave room on any card.
constexpr double kPieceBytes = 1 << 28;
constexpr double kPiecesInPeak = 8;
constexpr double kCostOfKindness = 1.25;
// Tracing steps that the search may spend: a fixed amount, and more for each node that it plans.
constexpr int64_t kEffort = 200'000;
constexpr int64_t kEffortPerNode = 20;

class Attempt {
 public:
  Attempt(Survey& survey, const TileGoals& goals, Candidates is_candidate, const Progress& progress)
      : survey_(survey),
        goals_(goals),
        is_candidate_(std::move(is_candidate)),
        progress_(progress),
        live_(survey.graph().nodes.size()) {
    plan_.storage.resize(live_.size());
    scheduler_.piece_bytes =
        goals.limits.target.fuses_attention && goals.live_bytes == 0 ? INFINITY : kPieceBytes;
  }

  Plan run(bool searches) {
    scheduler_.stores_least = !searches;
    measure_graph();
    std::vector<Region> regions = find_regions(survey_, goals_, is_candidate_, live_);
    if (searches) regions = shorten_regions(survey_, goals_, is_candidate_, live_, std::move(regions));
    std::vector<Schedule> schedules;
    int64_t nodes = 0;
    for (const std::vector<int>& region : regions) {
      for (const int position : region) {
        for (const Value* output : survey_.node(position).outputs) {
          if (const Lifetime* lifetime = survey_.lifetime(output)) hold(holding_of(*lifetime), -1);
        }
        if (may_be_virtual(position)) plan_.storage[position] = Storage::kVirtual;
      }
      for (const int position : with_readers(region, survey_)) live_[position] -= scratch_bytes(position);
      nodes += std::ssize(region);
    }
    const double stored_peak = peak();
    for (const std::vector<int>& region : regions)
      hold(schedules.emplace_back(scheduler_.schedule(region)), 1);
    // Tiles much smaller than what is stored anyway would only make the graph larger. And those that leave a
    // budget unused are slower: the product that ends a thin tile of attention leaves half of a GPU idle.
    scheduler_.piece_bytes =
        std::max({scheduler_.piece_bytes, stored_peak / kPiecesInPeak, goals_.live_bytes});
    for (Schedule& schedule : schedules) {
      progress_("planning", &schedule - schedules.data(), std::ssize(schedules));
      hold(schedule, -1);
      const int64_t size = std::ssize(schedule.region.nodes);
      schedule = scheduler_.schedule(std::vector(schedule.region.nodes));
      if (searches) improve(schedule, scheduler_.effort() + kEffort * size / nodes + kEffortPerNode * size);
      hold(schedule, 1);
    }
    plan_.peak = peak();
    for (Schedule& schedule : schedules) {
      plan_.largest = std::max(plan_.largest, schedule.largest);
      plan_.stores_too_much = plan_.stores_too_much || schedule.stores_oversize;
      for (const Holding& holding : schedule.holdings) hold(holding, holding.is_tiles ? -1 : 0);
      if (!schedule.region.passes.empty()) plan_.regions.push_back(std::move(schedule.region));
    }
    plan_.nodes = std::ssize(live_);
    for (RegionPlan& region : plan_.regions) {
      for (Pass& pass : region.passes) {
        pass.stored_bytes = live_[pass.position];
        plan_.nodes += pass.tiles * nodes_per_tile(pass);
      }
    }
    plan_.stores_too_much = plan_.stores_too_much || (goals_.live_bytes > 0 && peak() > goals_.live_bytes);
    return std::move(plan_);
  }

 private:
  double peak() const { return live_.empty() ? 0 : std::ranges::max(live_); }

  double scratch_bytes(int position) { return goals_.with_scratch ? survey_.scratch_bytes(position) : 0; }

  static Holding holding_of(const Lifetime& lifetime) {
    return {static_cast<int>(lifetime.first), static_cast<int>(lifetime.last),
            static_cast<double>(lifetime.bytes)};
  }

  void hold(const Holding& holding, double sign) {
    for (int step = holding.first; step <= holding.last; ++step) live_[step] += sign * holding.bytes;
  }

  void hold(const Schedule& schedule, double sign) {
    for (const Holding& holding : schedule.holdings) hold(holding, sign);
  }

  bool may_be_virtual(int position) {
    const Values& outputs = survey_.node(position).outputs;
    return survey_.can_tile(position) &&
           std::ranges::none_of(outputs, [&](const Value* value) { return survey_.uses().is_output(value); });
  }

  void measure_graph() {
    std::vector<double> changes(live_.size() + 2);
    for (const Lifetime& lifetime : survey_.lifetimes()) {
      changes[lifetime.first] += static_cast<double>(lifetime.bytes);
      changes[lifetime.last + 1] -= static_cast<double>(lifetime.bytes);
    }
    double bytes = 0;
    for (size_t step = 0; step < live_.size(); ++step) {
      bytes += changes[step];
      live_[step] =
          bytes + scratch_bytes(static_cast<int>(step)) +
          static_cast<double>(inner_bytes(*survey_.graph().nodes[step], over_profile(survey_.domain())));
    }
  }

  // Without a budget, memory still has a price: as if each stored byte were copied twice more.
  std::pair<double, double> score(const Schedule& schedule) const {
    const double price = goals_.live_bytes > 0 ? 0 : 4 * kSecondsPerByte;
    return {schedule.excess, schedule.region.seconds + price * schedule.stored_bytes};
  }

  // Keeps what `change` does to the storage if `accept` likes the outcome.
  template <typename Change, typename Accept>
  bool try_change(Schedule& best, Change change, Accept accept) {
    std::vector<Storage> before;
    for (const int position : best.region.nodes) before.push_back(plan_.storage[position]);
    if (change()) {
      Schedule next = scheduler_.schedule(best.region.nodes);
      if (accept(next)) {
        best = std::move(next);
        return true;
      }
    }
    for (size_t i = 0; i < before.size(); ++i) {
      if (plan_.storage[best.region.nodes[i]] != before[i])
        scheduler_.set_storage(best.region.nodes[i], before[i]);
    }
    return false;
  }

  bool try_storing(Schedule& best, const std::vector<int>& positions) {
    double bytes = 0;
    for (const int position : positions) bytes += survey_.size(survey_.node(position).output()).bytes;
    if (positions.empty() || (goals_.live_bytes > 0 && positions.size() < 4 && bytes > goals_.live_bytes))
      return false;
    bool is_crowded = false;
    const auto is_better = [&](const Schedule& next) {
      is_crowded = goals_.live_bytes > 0 && next.excess > best.excess;
      return score(next) < score(best);
    };
    const auto store = [&](bool in_slabs) {
      return [&, in_slabs] {
        return std::ranges::all_of(positions,
                                   [&](int position) { return scheduler_.store(position, in_slabs); });
      };
    };
    return try_change(best, store(false), is_better) ||
           (is_crowded && try_change(best, store(true), is_better));
  }

  // The virtual nodes up to the `index`th of a region whose results are read after it.
  std::vector<int> frontier(const std::vector<int>& nodes, size_t index) const {
    std::vector<int> positions = crossing(survey_, nodes, index);
    std::erase_if(positions, [&](int position) { return plan_.storage[position] != Storage::kVirtual; });
    return positions;
  }

  // Lets the region's tiles grow with what it has come to store.
  void resize_pieces(Schedule& best) {
    double largest = 0;
    for (const Holding& holding : best.holdings)
      largest = std::max(largest, holding.is_tiles ? 0 : holding.bytes);
    const double before = scheduler_.piece_bytes;
    if (largest / kPiecesInPeak <= before) return;
    scheduler_.piece_bytes = largest / kPiecesInPeak;
    best = scheduler_.schedule(best.region.nodes);
    scheduler_.piece_bytes = before;
  }

  // What statistics are folded over is read by two passes at least, so it is the first to store, small values
  // first. That also shortens the passes, and with them every later trial.
  void store_normalized(Schedule& best) {
    std::map<int, std::vector<int>> by_size;
    for (const Pass& pass : best.region.passes) {
      for (const Step& step : pass.steps) {
        if (step.role != Step::Role::kStatistics) continue;
        const Value* value = survey_.node(step.position).inputs[0];
        while (has_trait(value->producer, Operator::kReshapes)) value = value->producer->inputs[0];
        const int position = survey_.position(value);
        if (position >= 0 && plan_.storage[position] == Storage::kVirtual)
          by_size[std::ilogb(survey_.size(value).bytes)].push_back(position);
      }
    }
    for (const auto& [size, positions] : by_size) try_storing(best, positions);
  }

  // Stores values where that pays, halving the region at its narrowest place again and again.
  void improve(Schedule& best, int64_t effort) {
    const std::vector<int> nodes = best.region.nodes;
    store_normalized(best);
    std::vector<int> costly;
    std::ranges::copy_if(nodes, std::back_inserter(costly), [&](int position) {
      return plan_.storage[position] == Storage::kVirtual &&
             operator_of(survey_.node(position)).work != nullptr;
    });
    if (best.region.passes.size() > 2) try_storing(best, costly);
    for (const size_t index : halving_places(survey_, nodes, 1)) {
      if (scheduler_.effort() >= effort) break;
      const std::vector<int> positions = frontier(nodes, index);
      const bool alone = positions.size() > 1 && positions.back() == nodes[index];
      if (!try_storing(best, positions) && alone) try_storing(best, {nodes[index]});
    }
    for (const int position : nodes) {
      if (plan_.storage[position] == Storage::kVirtual || !may_be_virtual(position) ||
          scheduler_.effort() > effort + effort / 4)
        continue;
      const auto release = [&] { return scheduler_.set_storage(position, Storage::kVirtual), true; };
      try_change(best, release, [&](const Schedule& next) { return score(next) < score(best); });
    }
    if (goals_.live_bytes == 0) resize_pieces(best);
    const auto leave_alone = [&] {
      for (const int position : nodes) scheduler_.set_storage(position, Storage::kWhole);
      return true;
    };
    try_change(best, leave_alone, [&](const Schedule& next) {
      const double tolerated = goals_.live_bytes > 0 ? 1 : kCostOfKindness;
      const double launches = goals_.live_bytes > 0 ? 0 : next.stored_bytes * kSecondsPerByte;
      return std::pair(next.excess, next.region.seconds * tolerated + launches) <=
             std::pair(best.excess, best.region.seconds);
    });
  }

  Survey& survey_;
  const TileGoals& goals_;
  Candidates is_candidate_;
  const Progress& progress_;
  std::vector<double> live_;
  Plan plan_;
  Scheduler scheduler_{survey_, plan_, goals_, live_};
};

}  // namespace

Plan search_plan(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                 const Progress& progress) {
  return Attempt(survey, goals, candidates, progress).run(true);
}

Plan plan_storing_least(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                        const Progress& progress) {
  return Attempt(survey, goals, candidates, progress).run(false);
}

}  // namespace onnxfit
