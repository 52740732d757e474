#include "verify/agreement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"
#include "support/units.h"

namespace onnxfit {
namespace {

struct Tolerance {
  double step;     // between neighbouring numbers near 1
  double element;  // of one element, relative to its magnitude plus the typical one
  double rms;      // relative, over all elements
  double nudge;
};

Tolerance tolerance_of(Precision precision) {
  if (precision.type == DataType::kBfloat16) return {0x1p-7, 0x1p-3, 0x1p-5, 0x1p-7};
  if (precision.type == DataType::kFloat16) return {0x1p-10, 0x1p-6, 0x1p-8, 0x1p-10};
  // The error of a running sum grows with the root of its length. Fp16 is summed in float32.
  const double summed = 0x1p-23 * std::sqrt(static_cast<double>(precision.longest_sum));
  return {0x1p-23, std::max(0x1p-12, 2 * summed), std::max(0x1p-15, summed), 0x1p-19};
}

constexpr double kSensitivityMargin = 2;
constexpr double kMaskMagnitude = 1e4;  // times the typical one: such elements would swamp a sum of squares

double typical_magnitude(const Array& array) {
  std::vector<double> magnitudes;
  const int64_t count = array.size();
  for (int64_t i = 0; i < count; i += (count / 8192) | 1) {
    const double magnitude = std::abs(array.at(i));
    if (magnitude > 0 && magnitude < 1e30) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 0;
  const auto rank = magnitudes.begin() + std::ssize(magnitudes) * 9 / 10;
  std::ranges::nth_element(magnitudes, rank);
  return *rank;
}

std::string share(int64_t part, int64_t whole) {
  const double percent = 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  return percent >= 1 ? fmt::format("{:.0f}% of elements", percent)
                      : fmt::format("{} of {} elements", format_count(part), format_count(whole));
}

std::string extent(const Difference& difference) {
  return fmt::format("differs on {}, by at most {:.2g} where values are about {:.2g}",
                     share(difference.unequal, difference.elements), difference.largest, difference.typical);
}

}  // namespace

Difference measure_difference(const Array& want, const Array& got, Precision precision) {
  Difference difference{.elements = want.size(), .typical = typical_magnitude(want)};
  const double tolerance = is_floating(want.type) ? tolerance_of(precision).element : 0;
  double worst = 0;
  double error_squares = 0;
  double squares = 0;
  for (int64_t i = 0; i < difference.elements; ++i) {
    const double a = want.at(i);
    const double b = got.at(i);
    const bool ordinary = std::abs(a) <= kMaskMagnitude * difference.typical;
    if (ordinary) squares += a * a;
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    // A result too large for its own type is not the rewrite's fault.
    if (std::isinf(b) && round_to(got.type, a) == b) continue;
    ++difference.unequal;
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const double error = finite ? std::abs(a - b) : INFINITY;
    const double relative = finite ? error / (std::abs(a) + difference.typical) : INFINITY;
    if (relative > tolerance) ++difference.outliers;
    if (relative > worst) std::tie(worst, difference.worst_index) = std::pair(relative, i);
    if (!finite) {
      ++difference.not_finite;
      continue;
    }
    difference.largest = std::max(difference.largest, error);
    if (ordinary) error_squares += error * error;
  }
  if (error_squares > 0)
    difference.relative_rms = std::sqrt(error_squares / std::max(squares, error_squares));
  return difference;
}

Array nudged(const Array& array, Precision precision) {
  if (!is_floating(array.type)) return array;
  const double size = tolerance_of(precision).nudge;
  Array result = Array::uninitialized(array.type, array.dims);
  for (int64_t i = 0, count = array.size(); i < count; ++i) {
    const double value = array.at(i);
    const bool up = std::popcount(std::bit_cast<uint64_t>(value)) % 2 == 0;
    const double moved = round_to(array.type, value * (up ? 1 + size : 1 - size));
    // Whole numbers are masks, counts and timesteps, which nothing rounds.
    result.set(i, std::isfinite(moved) && value != std::trunc(value) ? moved : value);
  }
  return result;
}

Arrays nudged(Arrays arrays, Precision precision) {
  for (auto& [name, array] : arrays) array = nudged(array, precision);
  return arrays;
}

Verdict judge(const Array& want, const Array& got, Precision precision,
              const std::function<Difference()>& sensitivity) {
  if (want.dims != got.dims) {
    return {
        false,
        {},
        fmt::format("has the shape [{}], not [{}]", fmt::join(got.dims, ", "), fmt::join(want.dims, ", "))};
  }
  const Difference found = measure_difference(want, got, precision);
  if (found.unequal == 0) return {true, found, "is identical"};
  const Tolerance tolerance = tolerance_of(precision);
  const std::string type = to_string(precision.type);
  if (found.outliers == 0 && found.relative_rms <= tolerance.rms) {
    const double step = tolerance.step * std::exp2(std::floor(std::log2(found.typical)));
    return {
        true, found,
        fmt::format("{}. That is rounding: {} numbers of that size are {:.1g} apart, and each operation in "
                    "another order may land on a neighbour",
                    extent(found), type, step)};
  }
  const std::string example =
      fmt::format("{:.6g} for {:.6g}", got.at(found.worst_index), want.at(found.worst_index));
  if (found.not_finite > 0) {
    return {false, found,
            fmt::format("is finite in one model only on {}: {}", share(found.not_finite, found.elements),
                        example)};
  }
  const Difference natural = sensitivity();
  if (static_cast<double>(found.outliers) <= kSensitivityMargin * static_cast<double>(natural.outliers) &&
      found.relative_rms <= std::max(tolerance.rms, kSensitivityMargin * natural.relative_rms)) {
    return {
        true, found,
        fmt::format("{}. That is rounding, which this model amplifies: changing the inputs in their last {} "
                    "digits moves the result by {:.2g}",
                    extent(found), type, natural.largest)};
  }
  return {false, found,
          fmt::format("{}: {}. That is too much for {} rounding", extent(found), example, type)};
}

}  // namespace onnxfit
