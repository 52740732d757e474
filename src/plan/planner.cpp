#include "plan/planner.h"

#include <algorithm>
#include <cmath>

#include "analysis/inference.h"
#include "cost/timeline.h"
#include "support/powers.h"

namespace onnxfit {
namespace {

// What each bound leaves of the one before, beyond the outputs: first in long steps, then in short ones.
constexpr std::array kSteps = {0.6, 0.9};
constexpr int kMaxSteps = 48;
// Routes are offered at this many bounds for each halving.
constexpr double kBoundsPerHalving = 6;
constexpr double kMaxBounds = 128;

// These bound the work at one place, and so keep it linear in the graph.
constexpr int kMaxReach = 512;
constexpr size_t kMaxEnds = 5;
constexpr int kMaxAttempts = 10;
constexpr int kEnoughStages = 2;
constexpr int kEnoughFirstStages = 4;  // for the element limit, after which no lower bound may find more

constexpr double kTightShare = 0.25;

// A place further off must be this much better to be tried.
constexpr double kNarrower = 0.96;
// What a normalisation reads is read twice, and what a costly node gives is dear to compute again.
constexpr double kBeforeNormalization = 0.9;
constexpr double kAfterCostlyNode = 0.95;
// A stage is cheap if it adds less than its own time and this share of the graph's.
constexpr double kCheapShare = 0.02;

bool normalizes(Survey& survey, int position) {
  const auto is_normalized = [](const Factor& factor) { return factor.kind == Factor::Kind::kNormalize; };
  return survey.can_tile(position) && std::ranges::any_of(survey.signature(position), is_normalized);
}

}  // namespace

Planner::Planner(Graph& graph, Domain& domain, const Rules& rules)
    : graph_(graph),
      ledger_(graph, domain, rules),
      scratch_(ledger_.stored()),
      from_(graph.nodes.size() + 1) {
  for (int position = 0; position < ledger_.count(); ++position) {
    const Node& node = *graph.nodes[position];
    Stage::Cost inside;
    bool must_be_cut = false;
    for (Graph* subgraph : reachable_subgraphs(node)) {
      const Planner& inner =
          *inner_[position].emplace_back(std::make_unique<Planner>(*subgraph, domain, rules));
      inside.bytes = std::max(inside.bytes, inner.uncut_.bytes);
      inside.seconds += inner.uncut_.seconds * static_cast<double>(trips_of(node, at_point(domain.at_opt())));
      must_be_cut = must_be_cut || inner.must_be_cut_;
    }
    if (inner_.contains(position)) ledger_.set_inner(position, inside.bytes, inside.seconds, must_be_cut);
    must_be_cut_ = must_be_cut_ || !ledger_.can_run_whole(position);
    uncut_.bytes = std::max(uncut_.bytes, ledger_.uncut_bytes(position) + inside.bytes);
    uncut_.seconds += ledger_.entry(position).seconds + ledger_.costs().seconds_per_node();
  }
}

Goal Planner::inner_goal(int position, const Goal& goal) const {
  // The results of a subgraph become those of its node.
  return {goal.bytes - ledger_.width(position), goal.may_cut_again, goal.is_frugal};
}

// The narrowest places within reach, each better than all that are nearer.
std::vector<int> Planner::narrower_places(int from, int step, const std::function<bool(int)>& is_usable) {
  std::vector<int> places;
  std::vector<double> gains;  // over the place before
  double best = INFINITY;
  for (int place = from; 0 <= place && place <= ledger_.count() && std::abs(place - from) < kMaxReach;
       place += step) {
    if (!ledger_.is_passable(place) || !is_usable(place)) continue;
    double appeal = ledger_.width(place) - ledger_.set_aside(place) + 3 * ledger_.oversize_width(place);
    if (appeal * kBeforeNormalization >= kNarrower * best) continue;
    int next = place;
    while (next + 1 < ledger_.count() && has_trait(graph_.nodes[next], Operator::kReshapes)) ++next;
    if (next < ledger_.count() && normalizes(ledger_.survey(), next)) {
      appeal *= kBeforeNormalization;
    } else if (place > 0 && ledger_.entry(place - 1).is_costly) {
      appeal *= kAfterCostlyNode;
    }
    if (appeal >= kNarrower * best) continue;
    gains.push_back(std::exchange(best, appeal) - appeal);
    places.push_back(place);
  }
  // The nearest and the narrowest stay, and those between that gain most.
  while (places.size() > kMaxEnds) {
    const auto least = std::min_element(gains.begin() + 1, gains.end() - 1);
    places.erase(places.begin() + (least - gains.begin()));
    gains.erase(least);
  }
  return places;
}

// Of the values that are made between two places and outlive the second.
double Planner::bytes_made(int begin, int end, double* largest) {
  double bytes = 0;
  for (int position = begin; position < end; ++position) {
    bytes -= ledger_.entry(position).output_bytes;
    for (const Value* value : graph_.nodes[position]->outputs) {
      if (value == nullptr || ledger_.last_read(value) < end) continue;
      bytes += ledger_.size(value).bytes;
      *largest = std::max(*largest, ledger_.bytes_of_piece(value));
    }
  }
  return bytes;
}

// The same places are tried again only with much less headroom, which may call for other cuts.
const Stage* Planner::add_stage(int begin, int end, double bound, double share) {
  if (const Rules& rules = ledger_.rules(); rules.longest_stage < 1 && &graph_ == &rules.model.graph()) {
    double seconds = 0;
    for (int position = begin; position < end; ++position) seconds += ledger_.entry(position).seconds;
    if (seconds > rules.longest_stage * uncut_.seconds) return nullptr;
  }
  double largest = 0;
  const double allowance =
      share * std::max(bound - ledger_.width(begin) - bytes_made(begin, end, &largest), 0.0);
  const auto [last, is_new] = attempts_.try_emplace({begin, end}, allowance);
  if (!is_new && 2 * allowance >= last->second) return nullptr;
  last->second = allowance;
  std::optional<Stage> stage = build_stage({begin, end, allowance}, ledger_, scratch_);
  return stage ? from_[begin].emplace_back(&stages_.emplace_back(std::move(*stage))) : nullptr;
}

bool Planner::is_cheap(const Stage& stage, const Stage::Cost& cost) const {
  return cost.seconds <= 2 * stage.uncut_seconds + kCheapShare * uncut_.seconds;
}

// Tries stages around a node, short ones first. Returns the furthest place that they reach.
int Planner::bridge(int position, const Goal& goal, std::vector<bool>& reached) {
  const auto has_headroom = [&](int place) { return ledger_.width(place) < goal.bytes; };
  std::vector<std::pair<int, int>> spans;
  const std::vector<int> ends = narrower_places(position + 1, 1, has_headroom);
  for (const int begin : narrower_places(position, -1, [&](int place) { return reached[place]; })) {
    for (const int end : ends) {
      double largest = 0;
      const double made = bytes_made(begin, end, &largest);
      if (std::max(ledger_.width(begin) + made, ledger_.width(end) + largest) <= goal.bytes)
        spans.emplace_back(begin, end);
    }
  }
  std::ranges::stable_sort(spans, {}, [](const auto& span) { return span.second - span.first; });
  // The longest is the last resort of the element limit.
  if (std::ssize(spans) > kMaxAttempts) spans.erase(spans.begin() + kMaxAttempts - 1, spans.end() - 1);
  int furthest = position;
  int found = 0;
  for (const auto& [begin, end] : spans) {
    const Stage* stage = add_stage(begin, end, goal.bytes, 1);
    // Each of its passes may have counted on the same headroom.
    if (stage != nullptr && stage->sweeps.size() > 1 && !stage->cost(goal))
      stage = add_stage(begin, end, goal.bytes, kTightShare);
    const std::optional<Stage::Cost> cost = stage != nullptr ? stage->cost(goal) : std::nullopt;
    if (!cost) continue;
    reached[end] = true;
    furthest = std::max(furthest, end);
    if (is_cheap(*stage, *cost) && ++found == (std::isinf(goal.bytes) ? kEnoughFirstStages : kEnoughStages))
      break;
  }
  return furthest;
}

bool Planner::reach_past(int position, const Goal& goal) {
  if (!ledger_.may_stay(position) || ledger_.uncut_bytes(position) > goal.bytes) return false;
  const auto inner = inner_.find(position);
  return inner == inner_.end() ||
         std::ranges::all_of(inner->second, [&](const std::unique_ptr<Planner>& planner) {
           return planner->reach(inner_goal(position, goal));
         });
}

// Adds stages wherever those that it has do not get further, or only at a high price.
bool Planner::reach(const Goal& goal) {
  std::vector<bool> reached(from_.size());
  reached[0] = true;
  int furthest = 0;
  int cheaply = 0;
  for (int place = 0; place < ledger_.count(); ++place) {
    if (!reached[place]) continue;
    const auto mark = [&](int end, bool is_cheap) {
      reached[end] = true;
      furthest = std::max(furthest, end);
      if (is_cheap) cheaply = std::max(cheaply, end);
    };
    if (reach_past(place, goal)) mark(place + 1, true);
    for (const Stage* stage : from_[place]) {
      if (const auto cost = stage->cost(goal)) mark(stage->end, is_cheap(*stage, *cost));
    }
    if (cheaply > place) continue;
    mark(bridge(place, goal, reached), true);
    if (furthest == place) return false;
    cheaply = furthest;
  }
  return true;
}

// Such a stage cuts a batch, if there is one. It comes last, or it would make all others seem needless.
void Planner::add_whole_graph_stages() {
  const double floor = ledger_.width(ledger_.count());
  const double least = std::min(least_bytes(false), uncut_.bytes);
  for (const double bound : {floor + (uncut_.bytes - floor) / 2, least, floor}) {
    if (ledger_.count() > 0 && add_stage(0, ledger_.count(), bound, 1) == nullptr &&
        ledger_.count() > kMaxReach)
      break;
  }
  for (const auto& [position, planners] : inner_) {
    for (const std::unique_ptr<Planner>& planner : planners) planner->add_whole_graph_stages();
  }
}

void Planner::explore(double enough, const Progress& progress) {
  const double floor = ledger_.width(ledger_.count());
  int steps = 0;
  for (const bool may_cut_again : {false, true}) {
    if (must_be_cut_ && std::isinf(least_bytes(may_cut_again)) && !reach({INFINITY, may_cut_again})) continue;
    double bound = uncut_.bytes;
    for (const double step : kSteps) {
      while (bound > enough && steps < kMaxSteps) {
        progress("planning", steps++, kMaxSteps);
        const double least = std::min(bound, least_bytes(may_cut_again));
        // A stage that is found for one bound may keep far lower ones, but only slowly.
        const double next = floor + step * ((step == kSteps.front() ? bound : least) - floor);
        if (next >= bound || !reach({next, may_cut_again})) break;
        bound = next;
      }
    }
  }
  if (uncut_.bytes > enough || std::isinf(least_bytes(false))) add_whole_graph_stages();
}

double Planner::least_bytes(bool may_cut_again) const {
  std::vector<double> least(from_.size(), INFINITY);
  least[0] = 0;
  for (int place = 0; place < ledger_.count(); ++place) {
    const auto offer = [&](int end, double bytes) {
      least[end] = std::min(least[end], std::max(least[place], bytes));
    };
    double whole = ledger_.uncut_bytes(place);
    if (const auto inner = inner_.find(place); inner != inner_.end()) {
      for (const std::unique_ptr<Planner>& planner : inner->second)
        whole = std::max(whole, ledger_.width(place) + planner->least_bytes(may_cut_again) + 1);
    }
    if (ledger_.may_stay(place)) offer(place + 1, whole);
    for (const Stage* stage : from_[place]) offer(stage->end, stage->least_bytes(may_cut_again));
  }
  return least.back();
}

std::vector<double> Planner::bounds(bool may_cut_again) const {
  const double floor = ledger_.width(ledger_.count());
  const double least = least_bytes(may_cut_again);
  if (std::isinf(least)) return {};
  const double halvings = portable_log2(std::max(uncut_.bytes - floor, 1.0) / std::max(least - floor, 1.0));
  const auto count = static_cast<int>(std::clamp(std::ceil(halvings * kBoundsPerHalving), 0.0, kMaxBounds));
  std::vector<double> all = {INFINITY};
  for (int i = count - 1; i > 0; --i)
    all.push_back(floor + std::max(least - floor, 1.0) * portable_exp2(halvings * i / count));
  all.push_back(least);
  return all;
}

std::optional<Route> Planner::run_whole(int position, const Goal& goal) {
  if (!ledger_.may_stay(position) || ledger_.uncut_bytes(position) > goal.bytes) return std::nullopt;
  Route route{{}, {ledger_.costs().seconds_per_node(), ledger_.uncut_bytes(position), 1}};
  const auto inner = inner_.find(position);
  if (inner == inner_.end()) {
    route.cost.seconds += ledger_.entry(position).seconds;
    return route;
  }
  const auto trips =
      static_cast<double>(trips_of(*graph_.nodes[position], at_point(ledger_.survey().domain().at_opt())));
  for (const std::unique_ptr<Planner>& planner : inner->second) {
    std::optional<Route> inside = planner->fastest(inner_goal(position, goal));
    if (!inside) return std::nullopt;
    std::ranges::move(inside->legs, std::back_inserter(route.legs));
    inside->cost.seconds *= trips;
    inside->cost.bytes += ledger_.width(position);
    route.cost = route.cost.then(inside->cost);
  }
  return route;
}

std::optional<Route> Planner::fastest(const Goal& goal) {
  struct Arrival {
    Stage::Cost cost = {INFINITY};
    const Stage* stage = nullptr;  // null for a node that runs whole
    std::vector<Route::Leg> inner = {};
  };
  std::vector<Arrival> best(from_.size());
  best[0].cost.seconds = 0;
  for (int place = 0; place < ledger_.count(); ++place) {
    const Stage::Cost before = best[place].cost;
    if (std::isinf(before.seconds)) continue;
    const auto offer = [&](int end, const Stage::Cost& cost, const Stage* stage,
                           std::vector<Route::Leg> inner) {
      // Of equally fast stages the shorter comes later, and wins.
      if (before.seconds + cost.seconds > best[end].cost.seconds * (1 + 1e-9)) return;
      best[end] = {before.then(cost), stage, std::move(inner)};
    };
    if (std::optional<Route> whole = run_whole(place, goal))
      offer(place + 1, whole->cost, nullptr, std::move(whole->legs));
    for (const Stage* stage : from_[place]) {
      if (const auto cost = stage->cost(goal)) offer(stage->end, *cost, stage, {});
    }
  }
  if (std::isinf(best.back().cost.seconds)) return std::nullopt;
  Route route{{}, best.back().cost};
  Route::Leg own{this, goal};
  for (int place = ledger_.count(); place > 0;) {
    Arrival& arrival = best[place];
    std::ranges::move(arrival.inner, std::back_inserter(route.legs));
    if (arrival.stage != nullptr) own.stages.push_back(arrival.stage);
    place = arrival.stage != nullptr ? arrival.stage->begin : place - 1;
  }
  std::ranges::reverse(own.stages);
  if (!own.stages.empty()) route.legs.push_back(std::move(own));
  return route;
}

std::pair<Ledger*, int> Planner::bottleneck(const Goal& goal) {
  std::vector<bool> reached(from_.size());
  reached[0] = true;
  int last = 0;
  for (int place = 0; place < ledger_.count(); ++place) {
    if (!reached[place]) continue;
    last = place;
    if (run_whole(place, goal)) reached[place + 1] = true;
    for (const Stage* stage : from_[place]) reached[stage->end] = reached[stage->end] || stage->cost(goal);
  }
  if (const auto inner = inner_.find(last); inner != inner_.end() && ledger_.may_stay(last)) {
    for (const std::unique_ptr<Planner>& planner : inner->second) {
      if (!planner->fastest(inner_goal(last, goal))) return planner->bottleneck(inner_goal(last, goal));
    }
  }
  return {&ledger_, last};
}

}  // namespace onnxfit
