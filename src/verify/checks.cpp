#include "verify/checks.h"

#include <algorithm>
#include <set>

#include "runtime/host_memory.h"
#include "verify/agreement.h"
#include "verify/inputs.h"
#include "verify/parts.h"
#include "verify/sampling/samples.h"

namespace onnxfit {
namespace {

using Regions = std::span<const Region>;

using PrecisionOf = std::function<Precision(const std::string&)>;

PrecisionOf precisions_of(const Trial& trial) {
  Precisions precisions;
  for (Subject* subject : {&trial.original, &trial.fitted})
    precisions.add(subject->model(), subject->bounds());
  return [precisions = std::move(precisions)](const std::string& name) { return precisions.of(name); };
}

std::vector<Region> regions_of(const Trial& trial) {
  return changed_regions(trial.original.model(), trial.original.point(), trial.fitted.model(),
                         trial.fitted.point());
}

// Keeps the first verdict that disagrees, or else the one that is furthest off.
class Worst {
 public:
  void add(const std::string& name, Verdict verdict) {
    if (!name_.empty() && (!verdict_.agrees || (verdict.agrees && distance(verdict) <= distance(verdict_))))
      return;
    name_ = name;
    verdict_ = std::move(verdict);
  }
  bool agrees() const { return verdict_.agrees; }
  const std::string& name() const { return name_; }
  std::string finding() const { return fmt::format("'{}' {}.", name_, verdict_.reason); }

 private:
  static double distance(const Verdict& verdict) { return verdict.difference.relative_rms; }
  std::string name_;
  Verdict verdict_;
};

// `rerun` gives, for inputs nudged to suit a precision, what is `baseline` for the real ones.
Worst compare(const std::vector<std::string>& names, const Arrays& want, const Arrays& got,
              const PrecisionOf& precision_of, const Arrays& baseline,
              const std::function<Arrays(Precision)>& rerun) {
  Worst worst;
  std::optional<Arrays> moved;
  DataType moved_as = DataType::kUndefined;
  for (const std::string& name : names) {
    if (!want.contains(name) || !got.contains(name) || !worst.agrees()) continue;
    const Precision precision = precision_of(name);
    worst.add(name, judge(want.at(name), got.at(name), precision, [&] {
                if (std::exchange(moved_as, precision.type) != precision.type) {
                  moved.reset();  // so that two are never held
                  moved = rerun(precision);
                }
                const bool comparable = moved->at(name).dims == baseline.at(name).dims;
                return comparable ? measure_difference(baseline.at(name), moved->at(name), precision)
                                  : Difference{};
              }));
  }
  return worst;
}

std::vector<std::string> output_names(const Model& model) {
  std::vector<std::string> names;
  for (const Value* output : model.graph().outputs) names.push_back(output->name);
  return names;
}

// Takes from the front as many regions as there is headroom to hold the tensors of.
Regions next_batch(Regions regions, const Point& point, int64_t headroom) {
  std::unordered_set<const Value*> held;
  size_t count = 0;
  for (; count < regions.size(); ++count) {
    std::vector<const Value*> values = regions[count].inputs;
    values.push_back(regions[count].result);
    for (const Value* value : values) {
      const auto dims = dims_at(*value, point);
      if (dims && held.insert(value).second)
        headroom -= std::min(headroom + 1, byte_size(value->type(), element_count(*dims)));
    }
    if (headroom < 0) break;
  }
  return regions.first(std::max<size_t>(count, 1));
}

std::string describe(const Region& region) {
  return fmt::format("'{}', the result of {} and the {} nodes before it", region.result->name,
                     region.nodes.front()->describe(), region.nodes.size() - 1);
}

void find_first_divergence(const Trial& trial, Check& check) {
  const std::vector<Region> regions = regions_of(trial);
  const PrecisionOf precision_of = precisions_of(trial);
  const int64_t headroom = std::max<int64_t>(MemoryCap::bytes_left() - trial.original.needed_bytes(), 0) / 3;
  for (Regions left = regions; !left.empty();) {
    const Regions batch = next_batch(left, trial.original.bounds(), headroom);
    left = left.subspan(batch.size());
    std::vector<std::string> names;
    for (const Region& region : batch) names.push_back(region.result->name);
    const Arrays want = trial.original.run_for(names, trial.inputs);
    const Worst worst = compare(
        names, want, trial.fitted.run_for(names, trial.inputs), precision_of, want,
        [&](Precision precision) { return trial.original.run_for(names, nudged(trial.inputs, precision)); });
    if (worst.agrees()) continue;
    check.region = worst.name();
    check.finding += fmt::format(" The first region that diverges ends in {}.",
                                 describe(batch[std::ranges::find(names, worst.name()) - names.begin()]));
    return;
  }
}

// A model can amplify the rounding that the runtime's fusions change, where no nudge of its inputs reaches,
// as with a phase that is computed from tokens. The two must then agree unfused, and fused differ no more
// than the original does from itself.
std::optional<std::string> agreement_unfused(const Trial& trial, const Arrays& want, const Arrays& got) {
  const std::vector<std::string> names = output_names(trial.original.model());
  const PrecisionOf precision_of = precisions_of(trial);
  try {
    const Arrays plain = trial.original.run_unoptimized(trial.inputs);
    const auto unfused = [&](Precision) { return Arrays(plain); };
    if (!compare(names, want, got, precision_of, want, unfused).agrees()) return std::nullopt;
    const Worst worst =
        compare(names, plain, trial.fitted.run_unoptimized(trial.inputs), precision_of, plain, unfused);
    if (!worst.agrees()) return std::nullopt;
    return fmt::format(
        "With ONNX Runtime's optimizer off, {} With it on they differ more, but no more than it changes the "
        "original.",
        worst.finding());
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// The fitted model's real activations around these regions. The last batch runs the model to its end.
Arrays activations_around(const Trial& trial, Regions batch, bool last) {
  std::set<std::string> names;
  for (const Region& region : batch) {
    names.insert(region.result->name);
    for (const Value* input : region.inputs) names.insert(input->name);
  }
  for (const Value* output : trial.fitted.model().graph().outputs) {
    if (last && output->producer != nullptr) names.insert(output->name);
  }
  Arrays activations = trial.fitted.run_for({names.begin(), names.end()}, trial.inputs);
  activations.insert(trial.inputs.begin(), trial.inputs.end());
  return activations;
}

}  // namespace

void check_whole_model(const Trial& trial, Check& check) {
  const auto run_original = [&](const Arrays& inputs) {
    try {
      return trial.original.run(inputs);
    } catch (const RunFailed& error) {
      throw OriginalFails(error.what());
    }
  };
  {
    const Arrays want = run_original(trial.inputs);
    if (want.empty()) throw OriginalFails("none of its outputs is a tensor of numbers");
    const Arrays got = trial.fitted.run(trial.inputs);
    const Worst worst =
        compare(output_names(trial.original.model()), want, got, precisions_of(trial), want,
                [&](Precision precision) { return run_original(nudged(trial.inputs, precision)); });
    check.agrees = worst.agrees();
    check.finding = worst.finding();
    if (const auto finding = check.agrees ? std::nullopt : agreement_unfused(trial, want, got)) {
      check.agrees = true;
      check.finding = *finding;
    }
    if (!check.agrees && got.at(worst.name()).size() < want.at(worst.name()).size())
      check.finding += " If `fit` was given --slice-output, give the same here.";
  }
  try {
    if (!check.agrees) find_first_divergence(trial, check);
  } catch (const std::runtime_error& error) {
    check.finding += fmt::format(" The region at fault could not be found: {}", error.what());
  }
}

void check_expected(const Trial& trial, const Arrays& expected, Check& check) {
  const auto precision_of = [&, in_models = precisions_of(trial)](const std::string& name) {
    return coarser(in_models(name), {expected.at(name).type});
  };
  const Arrays got = trial.fitted.run(trial.inputs);
  const Worst worst = compare(
      output_names(trial.fitted.model()), parts_of(expected, trial.settings.outputs, got), got, precision_of,
      got, [&](Precision precision) { return trial.fitted.run(nudged(trial.inputs, precision)); });
  check.agrees = worst.agrees();
  check.finding = worst.finding();
}

std::vector<std::string> check_regions(const Trial& trial, Check& check) {
  const std::vector<Region> regions = regions_of(trial);
  if (regions.empty()) {
    trial.fitted.run(trial.inputs);
    check.finding = "The two models have the same nodes, and the fitted one runs.";
    return {};
  }
  std::unordered_map<const Node*, size_t> order;
  for (const Node* node : trial.original.model().graph().nodes) order.emplace(node, order.size());
  const PrecisionOf precision_of = precisions_of(trial);
  int64_t headroom = std::max<int64_t>(MemoryCap::bytes_left() - trial.fitted.needed_bytes(), 0) / 2;
  Worst worst;
  std::vector<std::string> skipped;
  size_t sampled = 0;
  for (Regions left = regions; !left.empty();) {
    const Regions batch = next_batch(left, trial.original.bounds(), headroom);
    Arrays activations;
    try {
      activations = activations_around(trial, batch, batch.size() == left.size());
    } catch (const OutOfMemory&) {
      if (batch.size() == 1) throw;
      headroom /= 4;
      continue;
    }
    left = left.subspan(batch.size());
    const Reference::Setting setting{trial.original.model(),
                                     trial.original.point(),
                                     order,
                                     {Provider::kCpu, trial.settings.runtime.library},
                                     std::clamp<int64_t>(MemoryCap::bytes_left() / 128, 1 << 16, 1 << 23),
                                     trial.settings.progress};
    for (const Region& region : batch) {
      try {
        bool complete = true;
        worst.add(region.result->name,
                  check_samples(setting, region, activations, precision_of(region.result->name), complete));
        ++sampled;
        if (!complete)
          skipped.push_back(fmt::format("whole lines of '{}': they would cost more than its region does",
                                        region.result->name));
      } catch (const CannotSample& error) {
        skipped.push_back(fmt::format("the region that ends in '{}': {}", region.result->name, error.what()));
      } catch (const OutOfMemory& error) {
        skipped.push_back(fmt::format("the region that ends in '{}': {}", region.result->name, error.what()));
      }
      if (worst.agrees()) continue;
      check.agrees = false;
      check.region = region.result->name;
      check.finding =
          fmt::format("{} The first region that diverges ends in {}.", worst.finding(), describe(region));
      return skipped;
    }
  }
  if (sampled == 0) {
    throw NothingSampled(fmt::format("none of the {} changed regions can be sampled, such as {}",
                                     regions.size(), skipped.front()));
  }
  check.finding =
      fmt::format("Sampled {} of {} changed regions. At worst, {}", sampled, regions.size(), worst.finding());
  return skipped;
}

}  // namespace onnxfit
