#include "plan/sizing.h"

#include <algorithm>
#include <cmath>

#include "tile/rolled.h"
#include "tile/trace.h"

namespace onnxfit {
namespace {

constexpr double kMaxTiles = 4096;
// The temporaries of a fold or a normalisation: this many copies of a tile, in 32 bits.
constexpr double kScratchCopies = 3;
// A node that a runtime prepares takes as long to load as very many others.
constexpr int64_t kNodesPerPrepared = 16;
// How much longer it runs with weights that were not repacked.
constexpr double kCostOfSharing = 0.7;
// Where a Loop itself takes memory, a frugal one must save this many times the usual number of nodes.
constexpr double kDearLoop = 16;
// Smaller tiles are free if they take this much more time.
constexpr double kNegligible = 1.03;
// A second cut is taken to make at least this many tiles of each, after a first of at most that many.
constexpr double kLeastSecondTiles = 8;
constexpr double kMaxFirstTiles = 64;
// How much the time of the smallest request counts, beside that of the usual one.
constexpr double kWeightOfSmallest = 0.125;

// Only a budget is worth what other tools cannot follow.
bool may_carry_sequences(const Rules& rules) {
  return rules.limits.has_budget() && rules.model.opset() >= kOpsetOfSequences;
}
bool uses_sequences(const Rules& rules) {
  return may_carry_sequences(rules) && rules.limits.target.sequences;
}

// A size that grows with the number of units in a tile.
struct Line {
  double slope = 0, base = 0;
  double at(double units) const { return slope * units + base; }
  double units_within(double bound) const {
    return slope > 0 ? std::floor((bound - base) / slope) : base <= bound ? INFINITY : 0;
  }
  Line operator*(double by) const { return {slope * by, base * by}; }
  Line& operator+=(const Line& other) { return *this = {slope + other.slope, base + other.base}; }
  void raise(const Line& other) { *this = {std::max(slope, other.slope), std::max(base, other.base)}; }
};

class Sizer {
 public:
  Sizer(const Pass& pass, Ledger& ledger, const Plan& plan)
      : pass_(pass),
        ledger_(ledger),
        survey_(ledger.survey()),
        plan_(plan),
        target_(ledger.rules().limits.target),
        units_(static_cast<double>(std::max<int64_t>(survey_.domain().ranges().upper(pass.units), 1))),
        halo_(static_cast<double>(pass.lead + pass.trail)) {
    for (const Part& part : pass.parts) {
      const double extent =
          std::max<double>(static_cast<double>(survey_.domain().ranges().upper(part.cut.extent)), 1);
      shares_.push_back(
          Line{static_cast<double>(part.step),
               static_cast<double>(survey_.slack(part.cut.extent, pass.units, part.step).high)} *
          (1 / extent));
    }
    measure_elements();
  }

  std::vector<Rung> rungs() {
    measure_bytes();
    measure_time();
    may_loop_ = target_.has_loops(ledger_.rules().model.opset()) &&
                can_roll(pass_, uses_sequences(ledger_.rules()), survey_, target_.max_rank);
    std::vector<Rung> all;
    const auto add = [&](double tiles) {
      const bool is_new = all.empty() || length_of(tiles) < length_of(static_cast<double>(all.back().tiles));
      if (tiles <= std::min(units_, kMaxTiles) && is_new && length_of(tiles) <= longest_)
        all.push_back(rung(tiles));
    };
    const double fewest = std::max(std::ceil(units_ / std::max(longest_ - halo_, 1.0)), 2.0);
    // A pass over one unit gains nothing itself, but may be the only way to read or write shards.
    add(longest_ >= units_ ? std::min(units_, 2.0) : fewest);
    for (int64_t tiles = 2; !all.empty() && tiles <= static_cast<int64_t>(kMaxTiles); tiles *= 2) {
      for (const int64_t some : {tiles, tiles + tiles / 2}) add(std::min(static_cast<double>(some), units_));
    }
    std::erase_if(all, [](const Rung& one) { return one.usual.nodes > kMaxTiledNodes; });
    shrink_for_free(all);
    add_first_cuts(all);
    return all;
  }

  // The sizes that every large tile is proportional to, besides its length.
  void let_length_follow(Pass& pass) {
    const Domain& domain = survey_.domain();
    double largest = 0;
    for (size_t i = 0; i < shares_.size(); ++i) largest = std::max(largest, bytes(i).at(1));
    const std::vector<Expr> own = symbols_in(pass.units);
    for (const Expr symbol : domain.input_symbols()) {
      const Interval range = domain.ranges().bounds(symbol);
      if (range.low < 1 || range.low == range.high || range.high == kUnbounded ||
          std::ranges::count(own, symbol) > 0)
        continue;
      const auto follows = [&](const Part& part) {
        return ledger_.size(part.value).bytes <= largest ||
               exact_div(product(part.cut.tile_shape(part.value->shape(), 1)), pass.girth * symbol);
      };
      if (std::ranges::all_of(pass.parts, follows)) pass.girth = pass.girth * symbol;
    }
    pass.longest = whole_number(std::min(longest_, units_));
  }

 private:
  double length_of(double tiles) const { return std::min(units_, std::ceil(units_ / tiles) + halo_); }
  Line bytes(size_t part) const { return shares_[part] * ledger_.size(pass_.parts[part].value).bytes; }
  bool is_strided_source(const Part& part) const { return part.is_source && part.cut.outer != 1; }

  Line share_of(const Step& step) const {
    if (!step.outputs.empty() && step.outputs.front() != kWholeValue) return shares_[step.outputs.front()];
    return shares_[std::max(first_kept_part(step), 0)];
  }

  bool works_in_32_bits(const Step& step) const {
    return step.transfer->factor.kind != Factor::Kind::kMap && !ledger_.entry(step.position).is_costly;
  }

  void measure_elements() {
    const Limits& limits = ledger_.rules().limits;
    const auto bound = [&](const Line& elements, double whole, double limit, double& longest) {
      elements_.raise(elements);
      if (whole > limit) longest = std::min(longest, elements.units_within(limit));
    };
    const auto bound_inside = [&](const Line& share, double excess) {
      if (excess > 1) longest_ = std::min(longest_, (share * excess).units_within(1));
    };
    for (size_t i = 0; i < shares_.size(); ++i) {
      const Part& part = pass_.parts[i];
      const double whole = ledger_.size(part.value).elements;
      const auto limit = static_cast<double>(
          std::min(limits.element_limit("", part.value->type()), limits.element_limit(*part.value)));
      // A strided tile is sliced from a view of the whole.
      const bool is_viewed = is_strided_source(part) && !plan_.shards.contains(part.value);
      bound(is_viewed ? Line{0, whole} : shares_[i] * whole, whole, limit, longest_);
      if (is_viewed && whole > limit) longest_of_ends_ = 0;
    }
    for (const Step& step : pass_.steps) {
      const Ledger::Entry& entry = ledger_.entry(step.position);
      const int first = std::max(first_kept_part(step), 0);
      elements_.raise(share_of(step) * entry.score_elements);
      bound_inside(share_of(step), entry.excess);
      bound_inside(pass_.parts[first].cut.axis == 0 ? Line{0, 1} : share_of(step), entry.entry_excess);
      if (works_in_32_bits(step)) {
        bound_inside(shares_[first], ledger_.size(pass_.parts[first].value).elements /
                                         static_cast<double>(limits.buffer_limit(DataType::kFloat)));
      }
      for (const int part : step.role == Step::Role::kStitch ? step.outputs : std::vector<int>()) {
        const double whole = part != kWholeValue ? ledger_.size(pass_.parts[part].value).elements : 0;
        if (whole == 0) continue;
        const Value* value = pass_.parts[part].value;
        bound(shares_[part] * whole, whole, static_cast<double>(limits.element_limit(*value)),
              longest_of_ends_);
        const double piece = whole * ledger_.bytes_of_piece(value) / std::max(ledger_.size(value).bytes, 1.0);
        longest_stack_ =
            std::min(longest_stack_, static_cast<double>(limits.element_limit("", value->type())) /
                                         (shares_[part].slope * piece));
      }
    }
  }

  Line scratch_of(const Step& step, const std::vector<int>& parts) {
    const Ledger::Entry& entry = ledger_.entry(step.position);
    const Node& node = survey_.node(step.position);
    Line scratch = share_of(step) * entry.workspace_bytes;
    scratch += pass_.parts[parts.back()].cut.axis == 0 ? Line{0, entry.entry_bytes}
                                                       : share_of(step) * entry.entry_bytes;
    for (const int part : parts) {
      // A copy that is cropped or collected, or joined from shards.
      const bool is_kept =
          std::ranges::count(kept_parts(step), part) > 0 && (halo_ > 0 || !step.outputs.empty());
      if (is_kept || (pass_.parts[part].is_source && plan_.shards.contains(pass_.parts[part].value)))
        scratch += bytes(part);
    }
    scratch += bytes(parts.back()) * step.transfer->factor.copies;
    if (step.waiting_operand && !target_.runtime.views)
      scratch.base += ledger_.size(node.inputs[*step.waiting_operand]).bytes;
    if (works_in_32_bits(step))
      scratch += shares_[parts.front()] *
                 (ledger_.size(pass_.parts[parts.front()].value).elements * 4 * (kScratchCopies - 1));
    return scratch;
  }

  // The tiles alive at the step where they take most, for a long tile.
  void measure_bytes() {
    std::vector<size_t> last_step(pass_.parts.size());
    for (size_t i = 0; i < pass_.steps.size(); ++i) {
      for (const std::vector<int>* side : {&pass_.steps[i].inputs, &pass_.steps[i].outputs}) {
        for (const int part : *side) {
          if (part != kWholeValue) last_step[part] = i;
        }
      }
    }
    Line live;
    std::vector<bool> alive(pass_.parts.size());
    std::vector<int> parts;
    for (size_t i = 0; i < pass_.steps.size(); ++i) {
      const Step& step = pass_.steps[i];
      const Ledger::Entry& entry = ledger_.entry(step.position);
      parts = step.inputs;
      parts.insert(parts.end(), step.outputs.begin(), step.outputs.end());
      std::erase(parts, kWholeValue);
      for (const int part : parts) {
        if (alive[part]) continue;
        alive[part] = true;
        live += bytes(part);
        if (pass_.parts[part].is_source) sources_.raise(bytes(part));
        if (is_strided_source(pass_.parts[part]) && !target_.runtime.views)
          held_ += ledger_.bytes_of_piece(pass_.parts[part].value);
      }
      Line all = scratch_of(step, parts);
      all += live;
      if (!entry.is_view || step.role != Step::Role::kInner) working_.raise(all);
      if (step.role == Step::Role::kStitch) stitched_ += entry.result_bytes;
      if (step.role == Step::Role::kFold) held_ += entry.result_bytes * kScratchCopies;
      for (const int part : parts) {
        if (last_step[part] == i && alive[part]) live += bytes(part) * -1;
        alive[part] = last_step[part] != i;
      }
    }
  }

  void measure_time() {
    constexpr int64_t kNodesOfPlacement = 8;
    constexpr int64_t kNodesOfFold = 16;
    constexpr int64_t kNodesOfNormalization = 4;
    const Costs& costs = ledger_.costs();
    const auto copy = [&](const Value* value) {
      return costs.seconds_to_move(2 * ledger_.size(value).usual_bytes);
    };
    const auto copies = [&](const Value* value) {
      return copy(value) * (plan_.shards.contains(value) ? 2 : 1);
    };
    nodes_ = kNodesOfPlacement;
    for (const Part& part : pass_.parts) {
      repeated_seconds_ += part.is_source ? copies(part.value) : 0;
      nodes_ += part.is_source ? 2 : 0;
    }
    for (const Step& step : pass_.steps) {
      const Node& node = survey_.node(step.position);
      const Ledger::Entry& entry = ledger_.entry(step.position);
      const bool maps = step.transfer->factor.kind == Factor::Kind::kMap;
      nodes_ += step.outputs.empty() ? kNodesOfFold : maps ? 1 : kNodesOfNormalization;
      prepared_ += entry.is_prepared ? 1 : 0;
      repacked_seconds_ += costs.repacks(node) ? entry.seconds : 0;
      repeated_seconds_ += entry.seconds + (!maps && !entry.is_costly ? 3 * copy(node.inputs[0]) : 0);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != nullptr && step.inputs[i] == kWholeValue)
          tile_seconds_ += copy(node.inputs[i]) / 2;
      }
      if (step.role == Step::Role::kFold) tile_seconds_ += 2 * copy(node.output());
      if (step.role == Step::Role::kStitch) joining_seconds_ += copy(node.output()) + copies(node.output());
    }
    tile_seconds_ += static_cast<double>(nodes_) * costs.seconds_per_node();
  }

  // As a multiple of what makes a Loop worth while.
  double nodes_saved(double tiles) const {
    return static_cast<double>(nodes_ + prepared_ * kNodesPerPrepared) * (tiles - 1) /
           static_cast<double>(target_.loops_from_nodes);
  }

  bool loops(double tiles) const {
    const Ranges& ranges = survey_.domain().ranges();
    const bool spares_pattern = uses_sequences(ledger_.rules()) && target_.runtime.memory_pattern;
    // A stack holds a whole number of tiles.
    const bool keeps_limit =
        uses_sequences(ledger_.rules()) || std::ceil(units_ / tiles) * tiles <= longest_stack_;
    return may_loop_ && tiles > 1 && keeps_limit &&
           (nodes_saved(tiles) >= 1 || spares_pattern ||
            ranges.lower(pass_.units) < ranges.upper(pass_.units));
  }

  // How often each unit is computed at a size, and in how many tiles.
  std::pair<double, double> repeats(double tiles, bool is_loop, double units) const {
    const double count = is_loop ? std::ceil(units / std::ceil(units_ / tiles)) : tiles;
    const bool is_exact = is_loop ? uses_sequences(ledger_.rules()) && can_be_ragged(pass_)
                                  : halo_ == 0 && pass_.units.constant();
    return {is_exact ? 1 : count * std::min(std::ceil(units / count) + halo_, units) / units, count};
  }

  Rung::Form form(double tiles, bool is_loop) const {
    const double usual = ledger_.usual(pass_.units);
    const auto [times, count] = repeats(tiles, is_loop, usual);
    const double least = std::max(static_cast<double>(survey_.domain().ranges().lower(pass_.units)), 1.0);
    const double wasted = least < usual ? (repeats(tiles, is_loop, least).first - 1) * least / usual : 0;
    return {
        is_loop,
        repeated_seconds_ * (times + kWeightOfSmallest * wasted) + tile_seconds_ * count + joining_seconds_,
        nodes_ * (is_loop ? 1 : static_cast<int64_t>(tiles))};
  }

  Rung::Form frugal_form(double tiles, Rung::Form usual) const {
    if (usual.is_loop && target_.runtime.subgraph_bytes > 0 && nodes_saved(tiles) < kDearLoop) {
      Rung::Form unrolled = form(tiles, false);
      // Its longer load counts for a little time.
      unrolled.seconds = std::max(unrolled.seconds, kNegligible * usual.seconds);
      return unrolled;
    }
    if (usual.is_loop)
      usual.seconds +=
          kCostOfSharing * repacked_seconds_ * repeats(tiles, true, ledger_.usual(pass_.units)).first;
    return usual;
  }

  Rung rung(double tiles) const {
    const double length = length_of(tiles);
    const Rung::Form usual = form(tiles, loops(tiles));
    return {static_cast<int64_t>(tiles), false, working_.at(length) + held_ + stitched_ * (1 - 1 / tiles),
            elements_.at(length),        usual, frugal_form(tiles, usual)};
  }

  // Small tiles leave a runtime's arena few gaps.
  void shrink_for_free(std::vector<Rung>& all) const {
    const auto least = static_cast<double>(target_.runtime.least_tile_bytes);
    size_t first = 0;
    while (least > 0 && first + 1 < all.size() &&
           working_.at(length_of(static_cast<double>(all[first].tiles))) > least &&
           all[first + 1].usual.seconds <= kNegligible * all.front().usual.seconds)
      ++first;
    all.erase(all.begin(), all.begin() + static_cast<int64_t>(first));
  }

  // The second axis is taken to be like the first.
  void add_first_cuts(std::vector<Rung>& all) const {
    for (int64_t doubled = 2; doubled <= static_cast<int64_t>(kMaxFirstTiles) && units_ > 1; doubled *= 2) {
      const double tiles = std::min(static_cast<double>(doubled), units_);
      const double length = length_of(tiles);
      const double second = std::max({tiles, kLeastSecondTiles, std::ceil(length / std::max(longest_, 1.0))});
      Rung first = rung(tiles);
      first.is_cut_again = true;
      const double share = std::min(1 / second + halo_ / units_, 1.0);
      first.bytes +=
          (share - 1) * working_.at(length) + sources_.at(length) + 2 * stitched_ * length / units_;
      for (Rung::Form* one : {&first.usual, &first.frugal}) {
        one->seconds = one->seconds * share * second + tile_seconds_ * tiles * second + 2 * joining_seconds_;
        one->nodes *= one->is_loop ? 2 : static_cast<int64_t>(second);
      }
      if (length <= longest_of_ends_ && length < units_ && first.usual.nodes <= kMaxTiledNodes)
        all.push_back(first);
      if (tiles == units_) break;
    }
  }

  const Pass& pass_;
  Ledger& ledger_;
  Survey& survey_;
  const Plan& plan_;
  const Target& target_;
  double units_, halo_;
  std::vector<Line> shares_;  // of each part's whole, that its tile holds
  Line elements_, working_, sources_;
  double longest_ = INFINITY;          // in units, by the element limit
  double longest_of_ends_ = INFINITY;  // the same, for what a second cut leaves whole
  double longest_stack_ = INFINITY;    // and for the stacked results of a Loop
  double held_ = 0, stitched_ = 0;
  double repeated_seconds_ = 0, tile_seconds_ = 0, joining_seconds_ = 0, repacked_seconds_ = 0;
  int64_t nodes_ = 0, prepared_ = 0;  // in each tile
  bool may_loop_ = false;
};

// Those that a runtime repacks only if the body holds them. A caller may override the initializer of an
// input.
std::unordered_set<const Value*> weights_of(const Pass& pass, Ledger& ledger) {
  std::unordered_set<const Value*> weights;
  for (const Step& step : pass.steps) {
    const Node& node = ledger.survey().node(step.position);
    const Values& inputs = node.inputs;
    for (size_t i = 0; i < inputs.size() && ledger.costs().repacks(node); ++i) {
      if (step.inputs[i] == kWholeValue && inputs[i] != nullptr &&
          is_constant_weight(*inputs[i], ledger.rules().model))
        weights.insert(inputs[i]);
    }
  }
  return weights;
}

}  // namespace

std::vector<Rung> rungs_of(const Pass& pass, Ledger& ledger, const Plan& plan) {
  return Sizer(pass, ledger, plan).rungs();
}

Pass with_rung(Pass pass, const Rung& rung, bool is_frugal, Ledger& ledger, const Plan& plan) {
  pass.tiles = rung.tiles;
  pass.is_loop = rung.form(is_frugal).is_loop;
  if (!pass.is_loop) return pass;
  const RuntimeModel& runtime = ledger.rules().limits.target.runtime;
  pass.uses_sequences = uses_sequences(ledger.rules());
  pass.avoids_pattern = may_carry_sequences(ledger.rules()) && runtime.memory_pattern;
  // Loops that hold weights need a data file, or loading copies them many times.
  if (!is_frugal && runtime.opens_data_files) pass.own_weights = weights_of(pass, ledger);
  if (pass.uses_sequences && can_be_ragged(pass) && !rung.is_cut_again)
    Sizer(pass, ledger, plan).let_length_follow(pass);
  return pass;
}

}  // namespace onnxfit
