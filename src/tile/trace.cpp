#include "tile/trace.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace onnxfit {
namespace {

// Past these a pass could never be of use.
constexpr int64_t kMaxStep = int64_t{1} << 30;
constexpr int64_t kMaxHalo = int64_t{1} << 31;
constexpr size_t kMaxPartsOfValue = 16;

int64_t carried_halo(int64_t halo, const Window& window, int64_t own) {
  return std::clamp<int64_t>(ceil_div(halo * window.up + own, window.down), 0, kMaxHalo);
}

}  // namespace

Ratio Ratio::times(int64_t by_up, int64_t by_down) const {
  const Ratio product{saturating_mul(up, by_up), saturating_mul(down, by_down)};
  const int64_t common = product.up == kUnbounded ? 1 : std::gcd(product.up, product.down);
  return {product.up / common, product.down / common};
}

void for_each_read(const Pass& pass, const Survey& survey, const std::function<void(const Value*)>& visit) {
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

const std::vector<int>& kept_parts(const Step& step) {
  static const std::vector<int> kNone;
  if (step.role == Step::Role::kInner) return kNone;
  return step.role == Step::Role::kStitch ? step.outputs : step.inputs;
}

int first_kept_part(const Step& step) {
  const std::vector<int>& kept = kept_parts(step);
  const auto first = std::ranges::find_if(kept, [](int part) { return part != kWholeValue; });
  return first == kept.end() ? kWholeValue : *first;
}

Storage Tracer::storage_of(const Value* value) const {
  const int position = survey_.position(value);
  const Storage storage = position < 0 ? Storage::kWhole : plan_.storage[position];
  return storage == Storage::kShards && !plan_.shards.contains(value) ? Storage::kWhole : storage;
}

class Tracer::Walk {
 public:
  explicit Walk(Tracer& tracer) : tracer_(tracer), survey_(tracer.survey_) {}

  std::optional<Traced> run(std::span<const Sink> sinks) {
    for (const Sink& sink : sinks) {
      if (!is_allowed(sink)) return std::nullopt;
      add_step(sink.position, *sink.transfer, sink.role, sink.step);
    }
    for (size_t part = 0; part < pass_.parts.size() && sound_; ++part) find_producer(part);
    if (!sound_ || !can_slice_ends() || !scale_steps(sinks)) return std::nullopt;
    std::ranges::stable_sort(pass_.steps, {}, &Step::position);
    if (!find_halos()) return std::nullopt;
    find_waiting_operands();
    find_carried_obstacles();
    return std::move(traced_);
  }

 private:
  bool is_allowed(const Sink& sink) const {
    const bool reassociates = sink.transfer->factor.kind != Factor::Kind::kMap &&
                              !operator_of(survey_.node(sink.position)).fold.exact;
    return !(tracer_.exact_only_ && reassociates);
  }

  int new_part(Value* value, const Cut& cut, Ratio step) {
    pass_.parts.push_back({value, cut});
    steps_.push_back(step);
    sound_ = sound_ && step.up <= kMaxStep && step.down <= kMaxStep;
    return static_cast<int>(pass_.parts.size()) - 1;
  }

  int part_of(Value* value, const Cut& cut, Ratio step) {
    std::vector<int>& known = parts_of_[value];
    for (const int part : known) {
      if (pass_.parts[part].cut == cut && steps_[part] == step) return part;
    }
    sound_ = sound_ && known.size() < kMaxPartsOfValue;
    return known.emplace_back(new_part(value, cut, step));
  }

  void add_step(int position, const Transfer& transfer, Step::Role role, Ratio ratio) {
    const Node& node = survey_.node(position);
    const Window& window = transfer.factor.window;
    Step step{position, &transfer, role};
    if (transfer.factor.whole_windows) windows_.push_back(ratio.times(1, window.up));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Value* input = node.inputs[i];
      const bool is_read = input != nullptr && (role != Step::Role::kStatistics || i == 0);
      const std::optional<Cut>& cut = transfer.inputs[i];
      step.inputs.push_back(is_read && cut ? part_of(input, *cut, ratio.times(window.down, window.up))
                                           : kWholeValue);
      if (is_read && !cut && tracer_.storage_of(input) != Storage::kWhole)
        traced_.obstacles.push_back({input, true});
    }
    const bool has_tiles = role == Step::Role::kInner || role == Step::Role::kStitch;
    for (size_t i = 0; i < node.outputs.size() && has_tiles; ++i) {
      Value* output = node.outputs[i];
      const std::optional<Cut>& cut = transfer.outputs[i];
      int& part = step.outputs.emplace_back(kWholeValue);
      if (!cut) continue;
      part = role == Step::Role::kInner ? part_of(output, *cut, ratio) : new_part(output, *cut, ratio);
      pass_.parts[part].is_source = false;
      if (is_shard_axis(output, *cut)) traced_.obstacles.push_back({output, true});
    }
    if (has_tiles && transfer.factor.kind == Factor::Kind::kNormalize)
      traced_.normalizers.push_back(position);
    pass_.steps.push_back(std::move(step));
  }

  bool is_shard_axis(const Value* value, const Cut& cut) const {
    return tracer_.storage_of(value) == Storage::kShards && tracer_.plan_.shards.at(value).axis == cut.axis;
  }

  // Of the ways to compute a part, the first that needs no large operand whole.
  const Transfer* choose(int position, const std::vector<Transfer>& transfers) const {
    const Node& node = survey_.node(position);
    const Transfer* fallback = nullptr;
    for (const Transfer& transfer : transfers) {
      if (!is_allowed({position, &transfer, Step::Role::kInner})) continue;
      bool free = true;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Value* input = node.inputs[i];
        free =
            free && (input == nullptr || transfer.inputs[i] || tracer_.storage_of(input) == Storage::kWhole);
      }
      if (free) return &transfer;
      fallback = &transfer;
    }
    return fallback;
  }

  void find_producer(size_t index) {
    const Part part = pass_.parts[index];
    if (!part.is_source) return;
    if (is_shard_axis(part.value, part.cut)) traced_.obstacles.push_back({part.value, true});
    if (tracer_.storage_of(part.value) != Storage::kRecomputed) return;
    const int position = survey_.position(part.value);
    const Values& outputs = survey_.node(position).outputs;
    const auto output = static_cast<size_t>(std::ranges::find(outputs, part.value) - outputs.begin());
    if (const Transfer* transfer = choose(position, survey_.transfers(position, output, part.cut))) {
      add_step(position, *transfer, Step::Role::kInner, steps_[index]);
      // A tied axis may have two formulas, and this part was asked for by the other one.
      pass_.steps.back().outputs[output] = static_cast<int>(index);
      pass_.parts[index].is_source = false;
    } else {
      traced_.obstacles.push_back({part.value, false});
    }
  }

  // Slice and Concat take none of the types after bfloat16, such as float8 and int4. A tile may only pass
  // through those.
  bool can_slice_ends() const {
    const auto can_slice = [&](int part) {
      return part == kWholeValue || pass_.parts[part].value->type() <= DataType::kBfloat16;
    };
    const auto can_read = [&](int part) { return can_slice(part) || !pass_.parts[part].is_source; };
    return std::ranges::all_of(pass_.steps, [&](const Step& step) {
      return std::ranges::all_of(step.inputs, can_read) && std::ranges::all_of(kept_parts(step), can_slice);
    });
  }

  // The unit is the least shift that moves every tensor by whole positions.
  bool scale_steps(std::span<const Sink> sinks) {
    std::vector<Ratio> all = steps_;
    all.insert(all.end(), windows_.begin(), windows_.end());
    int64_t multiple = 1;
    for (const Ratio& step : all) {
      multiple = std::lcm(multiple, step.down);
      if (multiple > kMaxStep) return false;
    }
    int64_t common = 0;
    for (const Ratio& step : all) common = std::gcd(common, step.up * (multiple / step.down));
    if (common == 0) return false;
    const auto scaled = [&](const Ratio& step) { return step.up * (multiple / step.down) / common; };
    for (size_t i = 0; i < steps_.size(); ++i) pass_.parts[i].step = scaled(steps_[i]);
    for (const Sink& sink : sinks) traced_.sink_steps.push_back(scaled(sink.step));
    const int first = first_kept_part(pass_.steps.front());
    if (first == kWholeValue ||
        std::ranges::any_of(pass_.parts, [](const Part& part) { return part.step > kMaxStep; }))
      return false;
    pass_.units = ceil_div(pass_.parts[first].cut.extent, pass_.parts[first].step);
    return true;
  }

  // A step that carries a state computes only the positions that the tile owns, so nothing may read others.
  void find_carried_obstacles() {
    if (std::ranges::none_of(pass_.steps, [](const Step& step) { return step.transfer->factor.carries; }))
      return;
    std::unordered_set<int> read_beyond;
    for (const Step& step : pass_.steps | std::views::reverse) {
      const Factor& factor = step.transfer->factor;
      const bool is_read_beyond =
          std::ranges::any_of(step.outputs, [&](int part) { return read_beyond.contains(part); });
      if (factor.carries && is_read_beyond)
        traced_.obstacles.push_back({pass_.parts[step.outputs.front()].value, false});
      if (factor.carries || (!factor.positional && !is_read_beyond)) continue;
      read_beyond.insert(step.inputs.begin(), step.inputs.end());
      read_beyond.erase(kWholeValue);
    }
  }

  void find_waiting_operands() {
    std::vector<bool> is_of_weights;
    is_of_weights.reserve(pass_.parts.size());
    for (const Part& part : pass_.parts) is_of_weights.push_back(part.value->initializer.has_value());
    const auto is_data = [](const Value* value) {
      return value != nullptr && !value->initializer && !value->fact.contents && value->fact.shape &&
             value->rank() > 0;
    };
    for (Step& step : pass_.steps) {
      auto tiled = step.inputs | std::views::filter([](int part) { return part != kWholeValue; });
      if (tiled.empty() || !std::ranges::all_of(tiled, [&](int part) { return is_of_weights[part]; }))
        continue;
      const Values& operands = survey_.node(step.position).inputs;
      for (size_t i = 0; i < operands.size() && !step.waiting_operand; ++i) {
        if (step.inputs[i] == kWholeValue && is_data(operands[i])) step.waiting_operand = i;
      }
      for (const int part : step.outputs) {
        if (part != kWholeValue) is_of_weights[part] = !step.waiting_operand;
      }
    }
  }

  // The units that make a part's tile at least `positions` longer than they are.
  std::optional<int64_t> units_for(const Part& part, int64_t positions) {
    const Interval slack = survey_.slack(part.cut.extent, pass_.units, part.step);
    if (slack.low < -kMaxHalo || slack.high == kUnbounded) return std::nullopt;
    return ceil_div(positions - slack.low, part.step);
  }

  bool find_halos() {
    const auto raise = [&](int64_t& units, const Part& part, int64_t positions) {
      const std::optional<int64_t> needed = units_for(part, positions);
      sound_ = sound_ && needed;
      units = std::max(units, needed.value_or(0));
    };
    for (const Step& step : pass_.steps) {
      const Window& window = step.transfer->factor.window;
      int64_t before = 0;
      int64_t after = 0;
      for (const int input : step.inputs) {
        if (input == kWholeValue) continue;
        const Part& part = pass_.parts[input];
        before = std::max(before, carried_halo(part.before, window, window.before));
        after = std::max(after, carried_halo(part.after, window, window.after));
        raise(pass_.least, part, window.least_operand);
      }
      for (const int output : step.outputs) {
        if (output == kWholeValue) continue;
        pass_.parts[output].before = before;
        pass_.parts[output].after = after;
        raise(pass_.least, pass_.parts[output], 1);
      }
      for (const int kept : kept_parts(step)) {
        if (kept == kWholeValue) continue;
        const Part& part = pass_.parts[kept];
        pass_.lead = std::max(pass_.lead, ceil_div(part.before, part.step));
        raise(pass_.trail, part, part.after);
      }
    }
    pass_.trail = std::max(pass_.trail, pass_.least - 1 - pass_.lead);
    return sound_;
  }

  Tracer& tracer_;
  Survey& survey_;
  Traced traced_;
  Pass& pass_ = traced_.pass;
  std::vector<Ratio> steps_;    // of each part, before they are scaled to whole numbers
  std::vector<Ratio> windows_;  // likewise, of the windows that must stay whole
  std::unordered_map<const Value*, std::vector<int>> parts_of_;
  bool sound_ = true;
};

std::optional<Traced> Tracer::trace(std::span<const Sink> sinks) { return Walk(*this).run(sinks); }

}  // namespace onnxfit
