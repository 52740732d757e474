#include "tile/sizing.h"

#include <algorithm>
#include <cmath>

#include "tile/trace.h"

namespace onnxfit {
namespace {

// A tile is made no smaller than this many margins just to be kind to memory.
constexpr double kMarginsPerTile = 16;
// When no number of tiles is enough, this many leave the next cut its share.
constexpr double kTilesOfFirstCut = 8;
// The temporaries of a fold or a normalisation: this many copies of a tile, in 32 bits.
constexpr double kScratchCopies = 3;

// A size that grows with the number of units in a tile.
struct Line {
  double slope = 0, base = 0;
  double at(double units) const { return slope * units + base; }
  double units_within(double bound) const {
    return slope > 0 ? std::floor((bound - base) / slope) : base <= bound ? INFINITY : 0;
  }
  Line operator*(double by) const { return {slope * by, base * by}; }
  Line& operator+=(const Line& other) { return *this = {slope + other.slope, base + other.base}; }
};

class Sizer {
 public:
  Sizer(Pass& pass, Survey& survey, const Plan& plan) : pass_(pass), survey_(survey), plan_(plan) {
    for (const Part& part : pass.parts) {
      const double extent =
          std::max<double>(static_cast<double>(survey.domain().ranges().upper(part.cut.extent)), 1);
      const Line positions = {static_cast<double>(part.step),
                              static_cast<double>(survey.slack(part.cut.extent, pass.units, part.step).high)};
      elements_.push_back(positions * (survey.size(part.value).elements / extent));
    }
  }

  Sizing run(const TileGoals& goals, double allowance, double piece_bytes) {
    const Limits& limits = goals.limits;
    const auto units =
        static_cast<double>(std::max<int64_t>(survey_.domain().ranges().upper(pass_.units), 1));
    const auto margins = static_cast<double>(pass_.lead + pass_.trail);
    const Line working = working_set(goals.with_scratch);
    const double shortest = std::ceil(units / kMaxTiles);
    // The thinnest tiles may go past the aim, as far as the real budget.
    double longest =
        std::max(working.units_within(allowance),
                 std::min(working.units_within(allowance + goals.spare_bytes), shortest + margins));
    double kind = INFINITY;
    for (size_t i = 0; i < elements_.size(); ++i) {
      longest = std::min(longest, elements_[i].units_within(limit_of(i, limits)));
      kind = std::min(kind, bytes(i).units_within(piece_bytes));
    }
    double owned = longest >= units ? units : longest - margins;
    if (owned < shortest) {
      owned = std::max({1.0, margins, std::ceil(units / kTilesOfFirstCut)});
    } else {
      owned = std::min(owned, std::max({kind - margins, kMarginsPerTile * margins, 16 * shortest - 15}));
    }
    pass_.tiles = static_cast<int64_t>(std::ceil(units / owned));
    const double length = std::min(units, std::ceil(units / static_cast<double>(pass_.tiles)) + margins);

    Sizing sizing{working.at(length)};
    double over = sizing.working_bytes / std::max(allowance, 1.0);
    pass_.largest_tile = 0;
    for (size_t i = 0; i < elements_.size(); ++i) {
      const Part& part = pass_.parts[i];
      const double whole = survey_.size(part.value).elements;
      // A strided tile is sliced from a view of the whole.
      const bool is_viewed = part.is_source && part.cut.outer != 1 && !plan_.slabs.contains(part.value);
      const double elements = is_viewed ? whole : std::min(elements_[i].at(length), whole);
      over = std::max(over, elements / limit_of(i, limits));
      pass_.largest_tile = std::max(pass_.largest_tile, elements);
    }
    sizing.excess = over > 1 ? std::log2(over) + 1e-3 : 0;
    pass_.seconds = seconds();
    return sizing;
  }

 private:
  double limit_of(size_t part, const Limits& limits) const {
    return static_cast<double>(
        std::min(limits.element_limit(""), limits.element_limit(*pass_.parts[part].value)));
  }

  Line bytes(size_t part) const {
    return elements_[part] * (bit_width(pass_.parts[part].value->type()) / 8.0);
  }

  // The tiles alive at the step where they take most, for a long tile.
  Line working_set(bool with_scratch) const {
    std::vector<size_t> last_step(pass_.parts.size());
    for (size_t i = 0; i < pass_.steps.size(); ++i) {
      for (const std::vector<int>* side : {&pass_.steps[i].inputs, &pass_.steps[i].outputs}) {
        for (const int part : *side) {
          if (part != kWholeValue) last_step[part] = i;
        }
      }
    }
    Line live;
    Line peak;
    double held = 0;
    std::vector<bool> alive(pass_.parts.size());
    for (size_t i = 0; i < pass_.steps.size(); ++i) {
      const Step& step = pass_.steps[i];
      std::vector<int> parts = step.inputs;
      parts.insert(parts.end(), step.outputs.begin(), step.outputs.end());
      std::erase(parts, kWholeValue);
      Line scratch;
      for (const int part : parts) {
        if (!alive[part]) live += bytes(part);
        const Part& at = pass_.parts[part];
        if (!alive[part] && at.is_source && at.cut.outer != 1)
          held += bytes_of_piece(at.value, survey_, plan_);
        alive[part] = true;
        // A copy that is cropped, or joined from slabs.
        if (step.role != Step::Role::kInner || plan_.slabs.contains(at.value)) scratch += bytes(part);
      }
      const Node& node = survey_.node(step.position);
      if (with_scratch && has_trait(&node, Operator::kRearranges)) {
        for (const int part : parts) scratch += bytes(part);
      }
      if (step.waiting_operand) scratch.base += survey_.size(node.inputs[*step.waiting_operand]).bytes;
      const bool contracts = operator_of(node).work != nullptr;
      if (step.transfer->factor.kind != Factor::Kind::kMap && !contracts)
        scratch += elements_[parts.front()] * (4 * kScratchCopies);
      for (size_t output = 0; output < node.outputs.size() && step.role == Step::Role::kFold; ++output) {
        held += node.outputs[output] != nullptr
                    ? survey_.size(node.outputs[output]).elements * 4 * kScratchCopies
                    : 0;
      }
      scratch += live;
      peak = {std::max(peak.slope, scratch.slope), std::max(peak.base, scratch.base)};
      for (const int part : parts) {
        if (last_step[part] == i && alive[part]) live += bytes(part) * -1;
        alive[part] = last_step[part] != i;
      }
    }
    return {peak.slope, peak.base + held};
  }

  double seconds() const {
    const auto tiles = static_cast<double>(pass_.tiles);
    const double units = survey_.usual(pass_.units);
    const double length = std::ceil(units / tiles) + static_cast<double>(pass_.lead + pass_.trail);
    const double repeats = tiles * std::min(length, units) / units;
    const auto copy = [&](const Value* value, double times) {
      return 2 * survey_.size(value).usual_bytes * times * kSecondsPerByte + tiles * kSecondsPerLaunch;
    };
    double total = 0;
    for (const Part& part : pass_.parts) {
      if (part.is_source) total += copy(part.value, repeats * (plan_.slabs.contains(part.value) ? 2 : 1));
    }
    for (const Step& step : pass_.steps) {
      const Node& node = survey_.node(step.position);
      total += survey_.seconds(step.position) * repeats + tiles * kSecondsPerLaunch;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != nullptr && step.inputs[i] == kWholeValue)
          total += survey_.size(node.inputs[i]).usual_bytes * tiles * kSecondsPerByte;
      }
      if (step.transfer->factor.kind != Factor::Kind::kMap && operator_of(node).work == nullptr)
        total += 3 * copy(node.inputs[0], repeats);
      if (step.role == Step::Role::kFold) total += 2 * copy(node.output(), tiles);
      if (step.role == Step::Role::kStitch)
        total += copy(node.output(), plan_.slabs.contains(node.output()) ? 3 : 2);
    }
    return total;
  }

  Pass& pass_;
  Survey& survey_;
  const Plan& plan_;
  std::vector<Line> elements_;  // of each part's tile
};

}  // namespace

double bytes_of_piece(const Value* value, Survey& survey, const Plan& plan) {
  const double bytes = survey.size(value).bytes;
  const auto slabs = plan.slabs.find(value);
  if (slabs == plan.slabs.end()) return bytes;
  return bytes * static_cast<double>(slabs->second.size) / survey.usual(value->shape()[slabs->second.axis]);
}

int64_t nodes_per_tile(const Pass& pass) {
  constexpr int64_t kOfPlacement = 8;
  constexpr int64_t kOfFold = 16;
  constexpr int64_t kOfNormalization = 4;
  int64_t nodes = kOfPlacement + 2 * std::ranges::count_if(pass.parts, &Part::is_source);
  for (const Step& step : pass.steps) {
    nodes += step.outputs.empty()                               ? kOfFold
             : step.transfer->factor.kind == Factor::Kind::kMap ? 1
                                                                : kOfNormalization;
  }
  return nodes;
}

Sizing size_pass(Pass& pass, Survey& survey, const Plan& plan, const TileGoals& goals, double allowance,
                 double piece_bytes) {
  return Sizer(pass, survey, plan).run(goals, allowance, piece_bytes);
}

}  // namespace onnxfit
