#include "split/places.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "cost/costs.h"

namespace onnxfit {
namespace {

// Each stretch is this share of the time, weights and steps together.
constexpr double kStretches = 256;
// A first or last stage with less of the time, and no weights, is not worth a device.
constexpr double kIdleShare = 0.001;
// Sending a tensor costs as much as this many more bytes.
constexpr int64_t kBytesPerTensor = 4096;

struct Crossing {
  double bytes = 0;
  int64_t obstacles = 0;
};

// One for each step: what the steps before it have, and it or a later one reads.
std::vector<Crossing> crossings_of(const Schedule& schedule, const Domain& domain) {
  const Measure usual = at_point(domain.at_opt());
  std::unordered_map<const Value*, size_t> last;
  std::vector<Crossing> changes(schedule.steps.size() + 1);
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    for (const Value* source : schedule.steps[i].sources) {
      const size_t from = std::exchange(last.try_emplace(source, i).first->second, i) + 1;
      const auto bytes =
          static_cast<double>(std::min(bytes_of(source->fact, usual), kMostCountedBytes) + kBytesPerTensor);
      const int64_t obstacles = source->producer != nullptr && !can_cross(*source) ? 1 : 0;
      changes[from] = {changes[from].bytes + bytes, changes[from].obstacles + obstacles};
      changes[i + 1] = {changes[i + 1].bytes - bytes, changes[i + 1].obstacles - obstacles};
    }
    for (const Value* output : schedule.steps[i].node->outputs) last[output] = i;
  }
  for (size_t i = 1; i < changes.size(); ++i)
    changes[i] = {changes[i - 1].bytes + changes[i].bytes, changes[i - 1].obstacles + changes[i].obstacles};
  return changes;
}

}  // namespace

std::vector<Place> places_of(const Schedule& schedule, const Domain& domain) {
  const size_t count = schedule.steps.size();
  std::vector<double> seconds = {0}, weights = {0};
  for (const Schedule::Step& step : schedule.steps) {
    seconds.push_back(seconds.back() + step.seconds);
    weights.push_back(weights.back());
    for (const Value* weight : step.weights)
      weights.back() += static_cast<double>(bytes_of(weight->fact, over_profile(domain)));
  }
  const std::vector<Crossing> crossings = crossings_of(schedule, domain);
  std::vector<Place> places = {{0, 0, 0}};
  int64_t last_stretch = -1;
  for (size_t i = 1; i < count; ++i) {
    if (!schedule.steps[i].may_start_stage || crossings[i].obstacles > 0) continue;
    const auto is_idle = [&](size_t begin, size_t end) {
      return weights[begin] == weights[end] && seconds[end] - seconds[begin] < kIdleShare * seconds.back();
    };
    if (is_idle(0, i) || is_idle(i, count)) continue;
    const double share = seconds[i] / seconds.back() + weights[i] / std::max(weights.back(), 1.0) +
                         static_cast<double>(i) / static_cast<double>(count);
    const auto stretch = static_cast<int64_t>(share / 3 * kStretches);
    const Place place{i, seconds[i], crossings[i].bytes};
    if (std::exchange(last_stretch, stretch) != stretch) {
      places.push_back(place);
    } else if (place.width < places.back().width) {
      places.back() = place;
    }
  }
  places.push_back({count, seconds.back(), 0});
  return places;
}

Shares::Shares(const std::vector<Place>& places, const Schedule& schedule, const Graph& graph,
               const Domain& domain, const Target& target) {
  // Values get numbers, since the steps are walked once for each place.
  struct Entry {
    double bytes;
    size_t born, last;  // the steps that make it, and that last read it
  };
  constexpr size_t kNever = SIZE_MAX;
  const Costs costs(graph, target);
  const Measure largest = over_profile(domain);
  std::vector<Entry> entries;
  std::unordered_map<const Value*, size_t> numbers;
  std::vector<std::vector<size_t>> sources, weights, results;
  const auto number = [&](const std::vector<Value*>& values, size_t born, size_t step) {
    std::vector<size_t> all;
    for (const Value* value : values) {
      if (value == nullptr) continue;
      const auto [found, added] = numbers.try_emplace(value, entries.size());
      if (added) entries.push_back({static_cast<double>(costs.bytes(value, largest)), born, step});
      entries[all.emplace_back(found->second)].last = step;
    }
    return all;
  };
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    sources.push_back(number(schedule.steps[i].sources, kNever, i));
    weights.push_back(number(schedule.steps[i].weights, kNever, i));
    results.push_back(number(schedule.steps[i].node->outputs, i, i));
  }
  number(graph.outputs, kNever, kNever);

  for (size_t first = 0; first + 1 < places.size(); ++first) {
    const auto is_own = [&](const Entry& entry) {
      return entry.born != kNever && entry.born >= places[first].step;
    };
    std::vector<bool> is_read(entries.size());
    const auto bytes_if_new = [&](size_t value) {
      const bool is_new = !is_read[value] && !is_own(entries[value]);
      is_read[value] = true;
      return is_new ? entries[value].bytes : 0;
    };
    std::vector<Share>& row = rows_.emplace_back(places.size() - 1);
    double live = 0;
    for (size_t place = first; place + 1 < places.size(); ++place) {
      Share& share = row[place];
      for (size_t i = places[place].step; i < places[place + 1].step; ++i) {
        for (const size_t value : weights[i]) share.weights += bytes_if_new(value);
        for (const size_t value : sources[i]) share.received += bytes_if_new(value);
        for (const size_t value : results[i]) live += entries[value].bytes;
        share.live = std::max(share.live, live + static_cast<double>(schedule.steps[i].scratch_bytes));
        for (const auto* values : {&sources[i], &results[i]}) {
          for (const size_t value : *values)
            live -= entries[value].last == i && is_own(entries[value]) ? entries[value].bytes : 0;
        }
      }
    }
  }
}

}  // namespace onnxfit
