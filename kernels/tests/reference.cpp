// Attention by its definition, in fp64, with a bound on what rounding can do to each entry of the result.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tests/sample.h"

namespace onnxfit::kernels {
namespace {

// Half of the gap between 1 and the next number.
constexpr double kFloat32Unit = 0x1p-24;
constexpr double kFloat16Unit = 0x1p-11;
constexpr double kBFloat16Unit = 0x1p-8;

double unit_of(Element element) {
  if (element == Element::kFloat32) return kFloat32Unit;
  return element == Element::kFloat16 ? kFloat16Unit : kBFloat16Unit;
}

// An axis of size 1 is broadcast.
const double* row_of(const Array& array, int64_t batch, int64_t head, int64_t row) {
  const auto [batches, heads, rows, columns] = array.sizes;
  return array.values.data() + ((batch % batches * heads + head % heads) * rows + row % rows) * columns;
}

struct Score {
  double value, error;
};

class Reference {
 public:
  Reference(Sample sample, bool tf32)
      : sample_(std::move(sample)), narrowed_(tf32 && sample_.element == Element::kFloat32) {
    for (Array* array : {&sample_.q, &sample_.k, &sample_.v, &sample_.mask}) {
      for (double& value : array->values) value = sample_.rounded(value);
    }
  }

  std::string check_row(int64_t batch, int64_t head, int64_t query, const double* actual) const {
    std::vector<Score> scores(sample_.keys);
    double largest = -HUGE_VAL;
    for (int64_t key = 0; key < sample_.keys; ++key) {
      scores[key] = score(batch, head, query, key);
      largest = std::max(largest, scores[key].value);
    }
    // A 16-bit kernel rounds each weight, and a narrowed one each value too. In fp32, the exponential costs a
    // few roundings, and the errors of the two long sums grow as a random walk.
    const double term_error = (narrowed_ ? 2 * kFloat16Unit : unit_of(sample_.element)) +
                              (8 + 2 * std::sqrt(sample_.keys)) * kFloat32Unit;
    std::vector<double> expected(sample_.v_size);
    std::vector<double> bound(sample_.v_size);
    double total = 0;
    double total_error = 0;
    for (int64_t key = 0; key < sample_.keys; ++key) {
      if (scores[key].value == -HUGE_VAL) continue;
      const double weight = std::exp(scores[key].value - largest);
      const double* const values = row_of(sample_.v, batch, kv_head(head), key);
      // Weights under 2^-18 of the largest are subnormal in fp16, where the error is absolute.
      const double error = weight * (term_error + scores[key].error) + term_error * 0x1p-18;
      total += weight;
      total_error += weight * scores[key].error;
      for (int64_t c = 0; c < sample_.v_size; ++c) {
        expected[c] += weight * values[c];
        bound[c] += error * std::abs(values[c]);
      }
    }
    for (int64_t c = 0; c < sample_.v_size; ++c) {
      const double wanted = total == 0 ? 0 : expected[c] / total;
      const double subnormal = sample_.element == Element::kFloat16 ? 0x1p-25 : 0;
      const double allowed = total == 0 ? 0
                                        : (bound[c] + total_error * std::abs(wanted)) / total +
                                              unit_of(sample_.element) * std::abs(wanted) + subnormal;
      if (std::isnan(wanted) ? std::isnan(actual[c]) : std::abs(actual[c] - wanted) <= allowed) continue;
      return fmt::format("y[{}, {}, {}, {}] is {}, but should be within {} of {}", batch, head, query, c,
                         actual[c], allowed, wanted);
    }
    return "";
  }

 private:
  int64_t kv_head(int64_t head) const { return head / (sample_.heads / sample_.kv_heads); }

  Score score(int64_t batch, int64_t head, int64_t query, int64_t key) const {
    const double entry = sample_.masking == Masking::kNone
                             ? 0
                             : row_of(sample_.mask, batch, head, query)[key % sample_.mask.sizes[3]];
    if (sample_.attributes.causal && key > query) return {-HUGE_VAL, 0};
    if (sample_.masking == Masking::kBoolean && entry == 0) return {-HUGE_VAL, 0};
    const double bias = sample_.masking == Masking::kAdditive ? entry : 0;
    const double* const q = row_of(sample_.q, batch, head, query);
    const double* const k = row_of(sample_.k, batch, kv_head(head), key);
    double sum = 0;
    double magnitudes = 0;
    double squares = 0;
    for (int64_t c = 0; c < sample_.qk_size; ++c) {
      const double product = q[c] * k[c] * sample_.attributes.scale;
      sum += product;
      magnitudes += std::abs(product);
      squares += product * product;
    }
    if (sample_.exact_scores) return {sum + bias, 0};
    // Rounding errors of the operands are independent, so they add as squares: this is six deviations.
    const double operand_error = narrowed_ ? 4 * kFloat16Unit * std::sqrt(squares) : 0;
    return {sum + bias, 8 * kFloat32Unit * (magnitudes + std::abs(bias)) + operand_error};
  }

  Sample sample_;
  bool narrowed_;
};

}  // namespace

std::string first_mismatch(const Sample& sample, const Array& output, bool tf32) {
  const Reference reference(sample, tf32);
  for (int64_t row = 0; row < sample.batch * sample.heads * sample.queries; ++row) {
    const int64_t head = row / sample.queries;
    std::string mismatch = reference.check_row(head / sample.heads, head % sample.heads, row % sample.queries,
                                               &output.values[row * sample.v_size]);
    if (!mismatch.empty()) return mismatch;
  }
  return "";
}

}  // namespace onnxfit::kernels
