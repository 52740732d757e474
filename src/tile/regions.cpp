#include "tile/regions.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

namespace onnxfit {
namespace {

// In nodes: a region that is divided, and its longest part.
constexpr int64_t kLongRegion = 400;
constexpr int64_t kLongPart = 160;
// A part lies between two borders, and needs room for its tiles too.
constexpr double kBordersInBudget = 2.5;

bool is_oversize(Survey& survey, const TileGoals& goals, const Value* value) {
  return survey.size(value).elements > static_cast<double>(goals.limits.element_limit(*value));
}

int last_reader(const Survey& survey, int position) {
  size_t last = 0;
  for (const Value* output : survey.node(position).outputs)
    last = std::max(last, output != nullptr ? survey.lifetime(output)->last : 0);
  return static_cast<int>(last);
}

// How much it takes to store all that crosses each place. Less just after costly nodes.
std::vector<double> widths(Survey& survey, const Region& region) {
  std::vector<double> changes(region.size() + 1);
  for (size_t i = 0; i < region.size(); ++i) {
    const Value* output = survey.node(region[i]).output();
    const double bytes = output != nullptr ? survey.size(output).bytes : 0;
    const size_t end = std::ranges::lower_bound(region, last_reader(survey, region[i])) - region.begin();
    changes[i] += bytes;
    changes[std::max(end, i)] -= bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  for (size_t i = 0; i < region.size(); ++i)
    changes[i] *= operator_of(survey.node(region[i])).work != nullptr ? 0.9 : 1;
  return changes;
}

}  // namespace

std::vector<Region> find_regions(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                                 std::span<const double> live) {
  std::vector<int> crowded = {0};  // how many steps before each are over the budget
  for (const double bytes : live) crowded.push_back(crowded.back() + (bytes > goals.live_bytes ? 1 : 0));
  std::vector<int> leader(live.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](int position) {
    while (leader[position] != position) position = leader[position] = leader[leader[position]];
    return position;
  };
  std::vector<bool> large(live.size());
  std::vector<int> seeds;
  for (int position = 0; position < std::ssize(live); ++position) {
    const Node& node = survey.node(position);
    for (const Value* output : node.outputs) {
      if (output == nullptr || (!is_oversize(survey, goals, output) && !candidates(output))) continue;
      const Lifetime& lifetime = *survey.lifetime(output);
      large[position] = true;
      const bool is_crowded = crowded[lifetime.last + 1] > crowded[lifetime.first];
      if (is_oversize(survey, goals, output) || is_crowded || goals.live_bytes == 0)
        seeds.push_back(position);
    }
    int joined = large[position] ? position : -1;
    for (const Value* value : values_read(node)) {
      const int source = survey.position(value);
      if (source < 0 || !large[source]) continue;
      if (joined >= 0) leader[find(source)] = find(joined);
      joined = source;
    }
    if (joined >= 0) survey.find_cuts(position);
  }
  std::map<int, Region> regions;
  for (const int seed : seeds) regions.try_emplace(find(seed));
  for (int position = 0; position < std::ssize(live); ++position) {
    const auto region = regions.find(find(position));
    if (large[position] && region != regions.end()) region->second.push_back(position);
  }
  std::vector<Region> all;
  all.reserve(regions.size());
  for (auto& [key, nodes] : regions) all.push_back(std::move(nodes));
  return all;
}

std::vector<Region> shorten_regions(Survey& survey, const TileGoals& goals, const Candidates& candidates,
                                    std::span<const double> live, std::vector<Region> regions) {
  const double room = goals.live_bytes - survey.input_bytes();
  std::unordered_set<const Value*> stored;
  for (const Region& region : regions) {
    if (std::ssize(region) < kLongRegion) continue;
    for (const size_t index : halving_places(survey, region, kLongPart)) {
      Values border;
      for (const int position : crossing(survey, region, index))
        std::ranges::remove_copy(survey.node(position).outputs, std::back_inserter(border), nullptr);
      double bytes = 0;
      for (const Value* value : border) bytes += survey.size(value).bytes;
      if (bytes * kBordersInBudget <= room) stored.insert(border.begin(), border.end());
    }
  }
  if (stored.empty()) return regions;
  return find_regions(
      survey, goals, [&](const Value* value) { return !stored.contains(value) && candidates(value); }, live);
}

std::vector<int> crossing(const Survey& survey, const Region& region, size_t index) {
  std::vector<int> positions;
  std::ranges::copy_if(std::span(region).first(index + 1), std::back_inserter(positions),
                       [&](int position) { return last_reader(survey, position) > region[index]; });
  return positions;
}

std::vector<size_t> halving_places(Survey& survey, const Region& region, int64_t least_length) {
  const std::vector<double> width = widths(survey, region);
  std::vector<size_t> places;
  for (std::deque<std::pair<int64_t, int64_t>> spans = {{0, std::ssize(region)}}; !spans.empty();
       spans.pop_front()) {
    const auto [begin, end] = spans.front();
    if (end - begin < least_length) continue;
    const int64_t quarter = (end - begin) / 4;
    const int64_t index =
        std::min_element(width.begin() + begin + quarter, width.begin() + end - quarter) - width.begin();
    places.push_back(index);
    spans.insert(spans.end(), {{begin, index}, {index + 1, end}});
  }
  return places;
}

}  // namespace onnxfit
