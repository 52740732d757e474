#include "verify/sampling/samples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "verify/inputs.h"

namespace onnxfit {
namespace {

constexpr double kGridElements = 4096;
constexpr int64_t kGridSide = 16;
// In multiples of the whole region's work. The grid also pays for the statistics of each normalisation.
constexpr int64_t kGridEffort = 12;
constexpr int64_t kLineEffort = 1;

Picks one_element(const Dims& dims, int64_t flat) {
  const Dims strides = strides_of(dims);
  Picks selection;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    selection.push_back(AxisPicks::run(flat / strides[axis] % dims[axis], 1));
  return selection;
}

std::vector<Picks> choose_samples(const Array& array, int64_t max_elements) {
  const Dims& dims = array.dims;
  std::mt19937_64 random(array.size());
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const auto long_axes =
      static_cast<double>(std::ranges::count_if(dims, [](int64_t extent) { return extent > 2; }));
  const auto side =
      std::min<int64_t>(kGridSide, std::llround(std::pow(kGridElements, 1 / std::max(long_axes, 1.0))));
  std::vector<Picks> samples(1);
  for (const int64_t extent : dims) {
    Dims indices = {0, extent - 1};
    while (std::ssize(indices) < side) indices.push_back(below(extent));
    samples[0].push_back(AxisPicks::set_of(indices));
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (samples[0][axis].size() == dims[axis]) continue;
    Picks line = one_element(dims, below(array.size()));
    for (int64_t start = 0; start < dims[axis]; start += max_elements) {
      line[axis] = AxisPicks::run(start, std::min(max_elements, dims[axis] - start));
      samples.push_back(line);
    }
  }
  for (int64_t i = 0, count = is_floating(array.type) ? array.size() : 0; i < count; ++i) {
    if (std::isfinite(array.at(i))) continue;
    samples.push_back(one_element(dims, i));
    break;
  }
  return samples;
}

Array joined(std::vector<Array> parts) {
  for (Array& part : parts) part.dims = {part.size()};
  return concatenate(parts, 0);
}

Dims index_of(const std::vector<Picks>& samples, int64_t position) {
  auto sample = samples.begin();
  for (; position >= size_of(*sample); ++sample) position -= size_of(*sample);
  const Picks within = one_element(dims_of(*sample), position);
  Dims index;
  for (size_t axis = 0; axis < within.size(); ++axis) index.push_back((*sample)[axis][within[axis][0]]);
  return index;
}

}  // namespace

Verdict check_samples(const Reference::Setting& setting, const Region& region, const Arrays& activations,
                      Precision precision, bool& complete) {
  const Array& result = activations.at(region.result->name);
  const auto dims = dims_at(*region.result, setting.point);
  if (!dims) throw CannotSample("its shape depends on data");
  if (*dims != result.dims || result.size() == 0)
    return judge({result.type, *dims, nullptr}, result, precision, nullptr);
  std::vector<Picks> samples = choose_samples(result, setting.max_elements);
  const auto expected = [&](bool nudge) {
    Arrays known;
    for (const Node* node : region.nodes) {
      for (const Value* input : values_read(*node)) {
        const auto found = activations.find(input->name);
        if (found != activations.end())
          known[input->name] = nudge ? nudged(found->second, precision) : found->second;
      }
    }
    Reference reference(setting, region, std::move(known));
    std::vector<Array> parts = {reference.sample(samples.front(), kGridEffort)};
    while (parts.size() < samples.size()) {
      try {
        parts.push_back(reference.sample(samples[parts.size()], nudge ? kGridEffort : kLineEffort));
      } catch (const CannotSample&) {
        if (nudge) throw;
        samples.erase(samples.begin() + std::ssize(parts));
        complete = false;
      }
    }
    return joined(std::move(parts));
  };
  const Array want = expected(false);
  std::vector<Array> taken;
  for (const Picks& sample : samples) taken.push_back(take(result, whole(*dims), sample));
  const Array got = joined(std::move(taken));
  Verdict verdict =
      judge(want, got, precision, [&] { return measure_difference(want, expected(true), precision); });
  if (!verdict.agrees) {
    verdict.reason += fmt::format(". The worst sample is at [{}]",
                                  fmt::join(index_of(samples, verdict.difference.worst_index), ", "));
  }
  return verdict;
}

}  // namespace onnxfit
