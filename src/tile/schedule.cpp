#include "tile/schedule.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tile/sizing.h"

namespace onnxfit {
namespace {

// Slabs are joined one at a time, so with this many the copy adds a quarter to the value's size.
constexpr int64_t kSlabsUnderBudget = 4;
constexpr int64_t kMaxSlabs = 64;
// A sink may join one of this many passes before it, and a pass has at most this many sinks.
constexpr size_t kMergeReach = 8;
// A tensor that stays whole over the limit is worse than a tile over it, which a second cut can mend.
constexpr double kExcessOfWhole = 64;
constexpr double kPiecesAlive = 3;
constexpr double kPriceOfUnkindness = 16 * kSecondsPerByte;

template <typename Visit>
void for_each_read(const Pass& pass, const Survey& survey, Visit visit) {
  for (const Part& part : pass.parts) {
    if (part.is_source) visit(part.value);
  }
  for (const Step& step : pass.steps) {
    const Values& inputs = survey.node(step.position).inputs;
    for (size_t i = 0; i < inputs.size() && step.role != Step::Role::kStatistics; ++i) {
      if (inputs[i] != nullptr && step.inputs[i] == kWholeValue) visit(inputs[i]);
    }
  }
}

template <typename Visit>
void for_each_result(const Node& node, Visit visit) {
  for (const Value* output : node.outputs) {
    if (output != nullptr) visit(output);
  }
}

bool stores_results(const Step& step) {
  return step.role == Step::Role::kStitch || step.role == Step::Role::kFold;
}

}  // namespace

double Scheduler::overflow(const Value* value) {
  const double ratio =
      survey_.size(value).elements / static_cast<double>(goals_.limits.element_limit(*value));
  return ratio > 1 ? kExcessOfWhole + std::log2(ratio) : 0;
}

// The shortest constant axis that is long enough, so that the long ones are left for passes to cut.
std::optional<Slabs> Scheduler::slabs_for(const Value* value) {
  if (survey_.uses().is_output(value)) return std::nullopt;
  std::optional<Slabs> best;
  int64_t best_length = kUnbounded;
  for (int axis = 0; axis < value->rank(); ++axis) {
    const int64_t length = value->shape()[axis].constant().value_or(0);
    if (length < 2 || length >= best_length) continue;
    const double plane = survey_.size(value).elements / static_cast<double>(length);
    const double most = std::min(std::floor(static_cast<double>(goals_.limits.element_limit("")) / plane),
                                 static_cast<double>(length));
    if (most < 1) continue;
    const int64_t count =
        std::max(ceil_div(length, static_cast<int64_t>(most)), goals_.live_bytes > 0 ? kSlabsUnderBudget : 2);
    if (count > kMaxSlabs) continue;
    best = {axis, ceil_div(length, count)};
    best_length = length;
  }
  return best;
}

void Scheduler::set_storage(int position, Storage storage) {
  plan_.storage[position] = storage;
  for_each_result(survey_.node(position), [&](const Value* value) {
    plan_.slabs.erase(value);
    if (const auto slabs = storage == Storage::kSlabs ? slabs_for(value) : std::nullopt)
      plan_.slabs.emplace(value, *slabs);
  });
}

bool Scheduler::store(int position, bool in_slabs) {
  const Node& node = survey_.node(position);
  for_each_result(node, [&](const Value* value) { in_slabs = in_slabs || overflow(value) > 0; });
  const bool possible = in_slabs && survey_.can_tile(position) && slabs_for(node.output());
  set_storage(position, possible ? Storage::kSlabs : Storage::kWhole);
  return possible == in_slabs;
}

bool Scheduler::remove_obstacle(const Obstacle& obstacle) {
  const int position = survey_.position(obstacle.value);
  const Storage before = plan_.storage[position];
  if (obstacle.needs_whole) {
    set_storage(position, Storage::kWhole);
  } else if (before == Storage::kVirtual) {
    store(position, false);
  }
  return plan_.storage[position] != before;
}

bool Scheduler::is_sink(int position) const {
  if (plan_.storage[position] != Storage::kWhole) return plan_.storage[position] == Storage::kSlabs;
  return std::ranges::any_of(values_read(survey_.node(position)), [&](const Value* value) {
    return tracer_.storage_of(value) != Storage::kWhole;
  });
}

std::optional<Scheduler::Group> Scheduler::best_mode(int position, bool for_statistics,
                                                     const std::unordered_set<int>& normalizers) {
  std::optional<Group> best;
  std::tuple<double, double, bool, double> best_score;
  const double allowance = goals_.live_bytes > 0
                               ? std::max(goals_.live_bytes - live_[position], goals_.live_bytes / 16)
                               : INFINITY;
  for (const Transfer& mode : survey_.modes(position)) {
    const bool folds = mode.factor.kind == Factor::Kind::kReduce;
    if (for_statistics ? mode.factor.kind != Factor::Kind::kNormalize
                       : folds && plan_.storage[position] == Storage::kSlabs)
      continue;
    const Sink sink{position, &mode,
                    for_statistics ? Step::Role::kStatistics
                    : folds        ? Step::Role::kFold
                                   : Step::Role::kStitch};
    std::optional<Traced> traced = tracer_.trace({&sink, 1});
    if (!traced) continue;
    const Sizing sizing = size_pass(traced->pass, survey_, plan_, goals_, allowance, piece_bytes);
    double excess = sizing.excess;
    const auto added =
        std::ranges::count_if(traced->normalizers, [&](int one) { return !normalizers.contains(one); });
    double seconds = traced->pass.seconds * static_cast<double>(1 + added);
    // An axis that is too short for kind tiles would otherwise win by having fewer of them.
    if (goals_.live_bytes == 0)
      seconds += std::max(sizing.working_bytes - kPiecesAlive * piece_bytes, 0.0) * kPriceOfUnkindness;
    double stored = 0;
    for (const Obstacle& obstacle : traced->obstacles) {
      const Survey::Size& size = survey_.size(obstacle.value);
      stored += size.bytes;
      if (obstacle.needs_whole || !slabs_for(obstacle.value)) excess += overflow(obstacle.value);
      if (size.bytes > allowance) excess += 1 + std::log2(size.bytes / allowance);
      seconds += survey_.seconds(survey_.position(obstacle.value)) + 8 * size.bytes * kSecondsPerByte;
    }
    // What to store is for the search to decide, so a mode that forces a choice is the last resort.
    const std::tuple score(stores_least ? stored : 0, excess, !traced->obstacles.empty(), seconds);
    if (best && score >= best_score) continue;
    best = {{sink}, std::move(*traced)};
    best_score = score;
  }
  return best;
}

// From the last node back, since each pass says whose statistics it needs. Nothing if the storage had to
// change.
std::optional<std::vector<Scheduler::Group>> Scheduler::choose_modes(const std::vector<int>& involved) {
  std::vector<Group> groups;
  std::unordered_set<int> normalizers;
  bool changed = false;
  for (auto at = involved.rbegin(); at != involved.rend(); ++at) {
    for (const bool for_statistics : {false, true}) {
      if (for_statistics ? !normalizers.contains(*at) : !is_sink(*at)) continue;
      std::optional<Group> group = best_mode(*at, for_statistics, normalizers);
      if (!group) {
        set_storage(*at, Storage::kWhole);
        for (const Value* value : values_read(survey_.node(*at))) {
          if (tracer_.storage_of(value) != Storage::kWhole) remove_obstacle({value, true});
        }
        changed = true;
        continue;
      }
      for (const Obstacle& obstacle : group->traced.obstacles) changed = remove_obstacle(obstacle) || changed;
      normalizers.insert(group->traced.normalizers.begin(), group->traced.normalizers.end());
      group->traced.pass.position = *at;
      groups.push_back(std::move(*group));
    }
  }
  if (changed) return std::nullopt;
  std::ranges::reverse(groups);
  return groups;
}

// One pass for both, if they compute the same tiles of some value.
std::optional<Scheduler::Group> Scheduler::merged(const Group& into, const Group& next) {
  std::unordered_multimap<const Value*, const Part*> computed;
  for (const Part& part : into.traced.pass.parts) {
    if (!part.is_source) computed.emplace(part.value, &part);
  }
  effort_ += std::ssize(computed);
  for (const Part& part : next.traced.pass.parts) {
    for (auto [same, end] = computed.equal_range(part.value); same != end; ++same) {
      if (same->second->cut != part.cut) continue;
      std::vector<Sink> sinks = into.sinks;
      for (size_t i = 0; i < sinks.size(); ++i) sinks[i].step = {into.traced.sink_steps[i]};
      sinks.push_back(next.sinks.front());
      sinks.back().step = Ratio{next.traced.sink_steps.front()}.times(same->second->step, part.step);
      std::optional<Traced> traced = tracer_.trace(sinks);
      if (!traced || !traced->obstacles.empty()) return std::nullopt;
      // A fold must own the first unit, and tiles of a much shorter or longer tensor would not line up.
      for (const Step& step : traced->pass.steps) {
        for (const int kept : kept_parts(step)) {
          if (kept == kWholeValue) continue;
          const Part& one = traced->pass.parts[kept];
          const Interval slack = survey_.slack(one.cut.extent, traced->pass.units, one.step);
          if (slack.low < -2 * one.step || slack.high > 2 * one.step) return std::nullopt;
        }
      }
      return Group{std::move(sinks), std::move(*traced)};
    }
  }
  return std::nullopt;
}

std::vector<Scheduler::Group> Scheduler::merge(std::vector<Group> groups) {
  std::vector<Group> done;
  // Which of `done` computes a node's results, or its statistics.
  std::map<std::pair<int, bool>, size_t> owners;
  const auto time_of = [&](int position, bool statistics) {
    const auto found = owners.find({position, statistics});
    return found == owners.end() ? position : std::max(done[found->second].traced.pass.position, position);
  };
  const auto first_reader = [&](const Group& group) {
    int first = std::numeric_limits<int>::max();
    for (const Sink& sink : group.sinks) {
      if (sink.role == Step::Role::kStatistics) first = std::min(first, sink.position);
      for_each_result(survey_.node(sink.position), [&](const Value* value) {
        const std::vector<Node*>& readers = survey_.uses().of(value);
        if (!readers.empty()) first = std::min(first, survey_.position(readers.front()));
      });
    }
    return first;
  };
  for (Group& group : groups) {
    const Sink sink = group.sinks.front();
    // Sinks of other regions may move too, but never past the first reader of their results.
    int ready = -1;
    for_each_read(group.traced.pass, survey_, [&](const Value* value) {
      const int position = survey_.position(value);
      if (position < 0) return;
      const bool may_move = is_sink(position) && !owners.contains({position, false});
      ready = std::max(ready, may_move ? survey_.position(survey_.uses().of(value).front()) - 1
                                       : time_of(position, false));
    });
    for (const int normalizer : group.traced.normalizers) ready = std::max(ready, time_of(normalizer, true));
    size_t owner = done.size();
    for (size_t back = 1; back <= std::min(kMergeReach, done.size()) && owner == done.size(); ++back) {
      Group& into = done[done.size() - back];
      const int position = ready < into.traced.pass.position ? into.traced.pass.position : sink.position;
      const bool may_wait = position == into.traced.pass.position || first_reader(into) > position;
      if (into.sinks.size() >= kMergeReach || into.traced.pass.position == sink.position || !may_wait)
        continue;
      if (std::optional<Group> both = merged(into, group)) {
        into = std::move(*both);
        into.traced.pass.position = position;
        owner = done.size() - back;
      }
    }
    owners[{sink.position, sink.role == Step::Role::kStatistics}] = owner;
    if (owner == done.size()) done.push_back(std::move(group));
  }
  return done;
}

void Scheduler::account(Schedule& schedule, const std::vector<int>& involved) {
  RegionPlan& region = schedule.region;
  const int begin = involved.front();
  std::unordered_map<const Value*, int> last_read;
  std::unordered_map<int, int> computed_at;
  std::vector<const Value*> read;
  for (const Pass& pass : region.passes) {
    for_each_read(pass, survey_, [&](const Value* value) {
      if (!last_read.contains(value)) read.push_back(value);
      last_read[value] = std::max(last_read[value], pass.position);
    });
    for (const Step& step : pass.steps) {
      if (stores_results(step)) computed_at[step.position] = pass.position;
    }
  }
  for (const Value* value : read) {
    const Lifetime* lifetime = survey_.lifetime(value);
    if (lifetime == nullptr) continue;
    const int end = static_cast<int>(lifetime->last);
    if (last_read[value] > end)
      schedule.holdings.push_back({end + 1, last_read[value], survey_.size(value).bytes});
    last_read[value] = std::max(last_read[value], end);
  }
  for (const int position : involved) {
    region.seconds_before += survey_.seconds(position) + kSecondsPerLaunch;
    if (plan_.storage[position] == Storage::kVirtual) continue;
    const auto pass = computed_at.find(position);
    if (pass == computed_at.end()) region.seconds += survey_.seconds(position) + kSecondsPerLaunch;
    if (goals_.with_scratch && pass == computed_at.end())
      schedule.holdings.push_back({position, position, survey_.scratch_bytes(position), true});
    const int first = pass == computed_at.end() ? position : std::min(position, pass->second);
    const bool is_inside = std::ranges::binary_search(region.nodes, position);
    for_each_result(survey_.node(position), [&](const Value* value) {
      const Survey::Size& size = survey_.size(value);
      schedule.holdings.push_back(
          {first, is_inside ? static_cast<int>(survey_.lifetime(value)->last) : position - 1, size.bytes});
      if (!is_inside) return;
      schedule.stored_bytes += size.bytes;
      if (plan_.slabs.contains(value) || overflow(value) == 0) return;
      schedule.excess += overflow(value);
      schedule.stores_oversize = true;
      schedule.largest = std::max(schedule.largest, size.elements);
    });
  }

  const bool budgeted = goals_.live_bytes > 0;
  std::vector<double> live(budgeted ? involved.back() - begin + 2 : 0);
  effort_ += std::ssize(live) / 16;
  for (const Holding& holding : budgeted ? schedule.holdings : std::vector<Holding>()) {
    live[std::clamp<int64_t>(holding.first - begin, 0, std::ssize(live) - 1)] += holding.bytes;
    live[std::clamp<int64_t>(holding.last + 1 - begin, 0, std::ssize(live) - 1)] -= holding.bytes;
  }
  double held = 0;
  for (size_t i = 0; i + 1 < live.size(); ++i) live[i] = (held += live[i]) + live_[begin + i];
  const auto over_budget = [&](double bytes) { return std::max(bytes / goals_.live_bytes - 1, 0.0); };
  if (budgeted) schedule.excess += 8 * over_budget(*std::max_element(live.begin(), live.end() - 1));

  std::map<int, double> extra;
  for (Pass& pass : region.passes) {
    const double base = budgeted ? live[pass.position - begin] : 0;
    const double allowance =
        budgeted ? std::max(goals_.live_bytes - base, goals_.live_bytes / 256) : INFINITY;
    const Sizing sizing = size_pass(pass, survey_, plan_, goals_, allowance, piece_bytes);
    // Joining a result copies it, by when the sources that nothing else reads are gone.
    double joining = 0;
    for (const Step& step : pass.steps) {
      if (step.role != Step::Role::kStitch) continue;
      for_each_result(survey_.node(step.position), [&](const Value* value) {
        joining = std::max(joining, bytes_of_piece(value, survey_, plan_));
      });
    }
    std::set<const Value*> freed;
    for_each_read(pass, survey_, [&](const Value* value) {
      const bool dies = survey_.position(value) >= 0 && !survey_.uses().is_output(value) &&
                        last_read[value] == pass.position;
      if (dies && freed.insert(value).second) joining -= survey_.size(value).bytes;
    });
    extra[pass.position] = std::max({extra[pass.position], joining, sizing.working_bytes});
    schedule.excess += sizing.excess + (budgeted && joining > 0 ? over_budget(base + joining) : 0);
    if (pass.largest_tile > static_cast<double>(goals_.limits.element_limit("")))
      schedule.largest = std::max(schedule.largest, pass.largest_tile);
    region.seconds += pass.seconds;
  }
  for (const auto& [position, bytes] : extra) schedule.holdings.push_back({position, position, bytes, true});
}

std::vector<int> with_readers(const std::vector<int>& nodes, const Survey& survey) {
  std::vector<int> all = nodes;
  for (const int position : nodes) {
    for_each_result(survey.node(position), [&](const Value* value) {
      for (const Node* reader : survey.uses().of(value)) all.push_back(survey.position(reader));
    });
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

Schedule Scheduler::schedule(const std::vector<int>& nodes) {
  const std::vector<int> involved = with_readers(nodes, survey_);
  effort_ += std::ssize(involved);

  std::optional<std::vector<Group>> groups;
  while (!groups) groups = choose_modes(involved);
  Schedule schedule;
  schedule.region.nodes = nodes;
  for (Group& group : merge(std::move(*groups)))
    schedule.region.passes.push_back(std::move(group.traced.pass));
  std::ranges::stable_sort(schedule.region.passes, {}, &Pass::position);
  account(schedule, involved);
  return schedule;
}

}  // namespace onnxfit
