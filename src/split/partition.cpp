#include "split/partition.h"

#include <algorithm>
#include <cmath>

namespace onnxfit {
namespace {

// The slowest or largest stage may be this much worse than it need be, if fewer bytes cross then.
constexpr double kSlackInTime = 1.05;
constexpr double kSlackInBytes = 1.01;
constexpr int kMaxRounds = 12;
constexpr int kRoundsForLeanest = 5;
// Views and fusion spare a runtime up to this share of what seems alive.
constexpr double kSparedShare = 0.5;

}  // namespace

Partitioner::Partitioner(const Schedule& schedule, const Graph& graph, const Domain& domain,
                         const Target& target, Pricing pricing)
    : places_(places_of(schedule, domain)),
      shares_(places_, schedule, graph, domain, target),
      base_bytes_(static_cast<double>(target.runtime.base_bytes)),
      pricing_(std::move(pricing)) {}

void Partitioner::forget() {
  known_bytes_.clear();
  weight_factors_.assign(places_.size() - 1, 1);
  extra_bytes_.clear();
  for (size_t place = 0; place + 1 < places_.size(); ++place)
    extra_bytes_.push_back(-kSparedShare * shares_.at(0, place).live);
}

Partitioner::Table Partitioner::expected_bytes() const {
  Table table(places_.size(), std::vector<double>(places_.size(), INFINITY));
  for (size_t first = 0; first < places_.size(); ++first) {
    double held = base_bytes_;
    double peak = 0;
    for (size_t place = first; place + 1 < places_.size(); ++place) {
      const Share& share = shares_.at(first, place);
      held += share.weights * weight_factors_[place] + share.received;
      peak = std::max({peak, share.live + extra_bytes_[place], (1 - kSparedShare) * share.live});
      table[first][place + 1] = held + peak;
    }
  }
  for (const auto& [ends, bytes] : known_bytes_) table[ends.first][ends.second] = static_cast<double>(bytes);
  return table;
}

// For each number of stages, the least cost that the worst of them can have.
std::vector<double> Partitioner::least_worst(const Table& costs, size_t most_stages) const {
  std::vector<double> reached(places_.size(), INFINITY);
  reached[0] = 0;
  std::vector<double> by_stages = {INFINITY};
  while (by_stages.size() <= most_stages) {
    std::vector<double> next(places_.size(), INFINITY);
    for (size_t first = 0; first < places_.size(); ++first) {
      for (size_t end = first + 1; end < places_.size(); ++end)
        next[end] = std::min(next[end], std::max(reached[first], costs[first][end]));
    }
    reached = std::move(next);
    by_stages.push_back(reached.back());
  }
  return by_stages;
}

// Of the partitions in which no stage costs over `most`. There must be one.
Partitioner::Cuts Partitioner::narrowest(const Table& costs, double most, size_t stages) const {
  // The bytes that cross, and then the sum of squared costs, which is least for equal ones.
  using Score = std::pair<double, double>;
  struct Arrival {
    Score score = {INFINITY, 0};
    size_t from = 0;
  };
  std::vector arrivals(stages + 1, std::vector<Arrival>(places_.size()));
  arrivals[0][0].score = {0, 0};
  for (size_t stage = 0; stage < stages; ++stage) {
    for (size_t first = 0; first < places_.size(); ++first) {
      const auto [bytes, squares] = arrivals[stage][first].score;
      for (size_t end = first + 1; end < places_.size() && std::isfinite(bytes); ++end) {
        const double cost = costs[first][end];
        const Score score = {bytes + places_[end].width, squares + cost * cost};
        if (cost <= most && score < arrivals[stage + 1][end].score) arrivals[stage + 1][end] = {score, first};
      }
    }
  }
  Cuts cuts(stages + 1, places_.size() - 1);
  for (size_t stage = stages; stage > 0; --stage) cuts[stage - 1] = arrivals[stage][cuts[stage]].from;
  return cuts;
}

Partition Partitioner::unpriced(const Cuts& cuts) const {
  Partition partition;
  double slowest = 0;
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    partition.starts.push_back(places_[cuts[i]].step);
    slowest = std::max(slowest, places_[cuts[i + 1]].seconds - places_[cuts[i]].seconds);
  }
  if (slowest > 0) partition.slowest_share = slowest / places_.back().seconds;
  return partition;
}

Partition Partitioner::priced(const Cuts& cuts) {
  Partition partition = unpriced(cuts);
  const std::vector<StagePrice> prices = pricing_(partition.starts);
  for (size_t i = 0; i < prices.size(); ++i) {
    const auto [first, end] = std::pair(cuts[i], cuts[i + 1]);
    partition.bytes = std::max(partition.bytes, known_bytes_[{first, end}] = prices[i].bytes);
    Share all;
    for (size_t place = first; place < end; ++place) {
      const Share& share = shares_.at(first, place);
      all = {all.weights + share.weights, all.received + share.received, std::max(all.live, share.live)};
    }
    const double factor = (static_cast<double>(prices[i].for_weights) - base_bytes_) / all.weights;
    const double of_weights = all.weights > 0 ? factor * all.weights : 0;
    const double rest = static_cast<double>(prices[i].bytes) - base_bytes_ - of_weights - all.received;
    for (size_t place = first; place < end; ++place) {
      const double live = shares_.at(first, place).live;
      if (all.weights > 0) weight_factors_[place] = factor;
      extra_bytes_[place] = (all.live > 0 ? rest * live / all.live : rest) - live;
    }
  }
  return partition;
}

std::optional<Partition> Partitioner::balanced(std::optional<int64_t> budget,
                                               std::optional<int64_t> devices) {
  forget();
  for (int round = 0; round < kMaxRounds; ++round) {
    // Later rounds leave more headroom for what the rough figures miss.
    const double headroom = budget ? static_cast<double>(*budget) * (1 - 0.0005 * round * round) : INFINITY;
    Table seconds = expected_bytes();
    for (size_t first = 0; first < places_.size(); ++first) {
      for (size_t end = first + 1; end < places_.size(); ++end) {
        const auto known = known_bytes_.find({first, end});
        const bool fits =
            known != known_bytes_.end() ? known->second <= budget : seconds[first][end] <= headroom;
        seconds[first][end] = fits ? places_[end].seconds - places_[first].seconds : INFINITY;
      }
    }
    const std::vector<double> slowest = least_worst(seconds, devices.value_or(kMaxStages));
    size_t stages = 0;
    for (size_t count = 1; count < slowest.size() && (devices || stages == 0); ++count) {
      if (std::isfinite(slowest[count])) stages = count;
    }
    if (stages == 0) break;
    const Cuts cuts = narrowest(seconds, kSlackInTime * slowest[stages], stages);
    Partition partition = budget ? priced(cuts) : unpriced(cuts);
    if (partition.bytes <= budget.value_or(0)) return partition;
  }
  return std::nullopt;
}

Partition Partitioner::leanest(int64_t devices) {
  forget();
  std::optional<Partition> best;
  for (int round = 0; round < kRoundsForLeanest; ++round) {
    const Table bytes = expected_bytes();
    const std::vector<double> largest = least_worst(bytes, devices);
    const double most = kSlackInBytes * std::ranges::min(largest);
    const auto stages =
        std::ranges::find_if(largest, [&](double one) { return one <= most; }) - largest.begin();
    const Partition partition = priced(narrowest(bytes, most, stages));
    if (!best || partition.bytes < best->bytes) best = partition;
  }
  return best.value();
}

}  // namespace onnxfit
