#include "plan/merge.h"

#include <algorithm>
#include <map>

namespace onnxfit {
namespace {

// A sink may join one of this many passes before it, and a pass has at most this many sinks.
constexpr size_t kMergeReach = 8;

// One pass for both, if they compute the same tiles of some value.
std::optional<PassGroup> merged(const PassGroup& into, const PassGroup& next, Survey& survey,
                                Tracer& tracer) {
  std::unordered_multimap<const Value*, const Part*> computed;
  for (const Part& part : into.traced.pass.parts) {
    if (!part.is_source) computed.emplace(part.value, &part);
  }
  for (const Part& part : next.traced.pass.parts) {
    for (auto [same, end] = computed.equal_range(part.value); same != end; ++same) {
      if (same->second->cut != part.cut) continue;
      std::vector<Sink> sinks = into.sinks;
      for (size_t i = 0; i < sinks.size(); ++i) sinks[i].step = {into.traced.sink_steps[i]};
      sinks.push_back(next.sinks.front());
      sinks.back().step = Ratio{next.traced.sink_steps.front()}.times(same->second->step, part.step);
      std::optional<Traced> traced = tracer.trace(sinks);
      if (!traced || !traced->obstacles.empty()) return std::nullopt;
      // A fold must own the first unit, and tiles of a much shorter or longer tensor would not line up.
      for (const Step& step : traced->pass.steps) {
        for (const int kept : kept_parts(step)) {
          if (kept == kWholeValue) continue;
          const Part& one = traced->pass.parts[kept];
          const Interval slack = survey.slack(one.cut.extent, traced->pass.units, one.step);
          if (slack.low < -2 * one.step || slack.high > 2 * one.step) return std::nullopt;
        }
      }
      return PassGroup{std::move(sinks), std::move(*traced)};
    }
  }
  return std::nullopt;
}

int first_reader(const PassGroup& group, const Survey& survey) {
  int first = std::numeric_limits<int>::max();
  for (const Sink& sink : group.sinks) {
    if (sink.role == Step::Role::kStatistics) first = std::min(first, sink.position);
    for (const Value* value : survey.node(sink.position).outputs) {
      const std::vector<Node*>& readers = survey.uses().of(value);
      if (!readers.empty()) first = std::min(first, survey.position(readers.front()));
    }
  }
  return first;
}

}  // namespace

std::vector<Pass> merged_passes(std::vector<PassGroup> groups, Survey& survey, Tracer& tracer) {
  std::vector<PassGroup> done;
  // Which of `done` computes a node's results, or its statistics.
  std::map<std::pair<int, bool>, size_t> owners;
  const auto time_of = [&](int position, bool statistics) {
    const auto found = owners.find({position, statistics});
    return found == owners.end() ? position : std::max(done[found->second].traced.pass.position, position);
  };
  for (PassGroup& group : groups) {
    const Sink sink = group.sinks.front();
    int ready = -1;
    for_each_read(group.traced.pass, survey, [&](const Value* value) {
      ready = std::max(ready, time_of(survey.position(value), false));
    });
    for (const int normalizer : group.traced.normalizers) ready = std::max(ready, time_of(normalizer, true));
    size_t owner = done.size();
    for (size_t back = 1; back <= std::min(kMergeReach, done.size()) && owner == done.size(); ++back) {
      PassGroup& into = done[done.size() - back];
      const int position = ready < into.traced.pass.position ? into.traced.pass.position : sink.position;
      const bool may_wait = position == into.traced.pass.position || first_reader(into, survey) > position;
      if (into.sinks.size() >= kMergeReach || into.traced.pass.position == sink.position || !may_wait)
        continue;
      if (std::optional<PassGroup> both = merged(into, group, survey, tracer)) {
        into = std::move(*both);
        into.traced.pass.position = position;
        owner = done.size() - back;
      }
    }
    owners[{sink.position, sink.role == Step::Role::kStatistics}] = owner;
    if (owner == done.size()) done.push_back(std::move(group));
  }
  std::vector<Pass> passes;
  passes.reserve(done.size());
  for (PassGroup& group : done) passes.push_back(std::move(group.traced.pass));
  std::ranges::stable_sort(passes, {}, &Pass::position);
  return passes;
}

}  // namespace onnxfit
