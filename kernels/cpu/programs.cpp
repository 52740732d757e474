#include "cpu/programs.h"

#include <algorithm>
#include <numbers>

#include "cpu/attention.h"
#include "cpu/computed_mask.h"
#include "cpu/interpreter.h"
#include "program/functions.h"

namespace onnxfit::kernels::cpu {
namespace {

using program::Attention;
using program::Product;
using program::Region;
using program::Type;

constexpr int64_t kStripElements = 2048;
constexpr int64_t kTaskStrips = 16;

template <class Visit>
void visit_type(Type type, const Visit& visit) {
  if (type == Type::kFloat32) visit(float{});
  if (type == Type::kFloat16) visit(Float16{});
  if (type == Type::kBfloat16) visit(BFloat16{});
  if (type == Type::kInt32) visit(int32_t{});
  if (type == Type::kInt64) visit(int64_t{});
  if (type == Type::kBool) visit(bool{});
}

void run_job(const Call& call, const Region& job, const ParallelFor& parallel_for) {
  const int64_t rows = call.size(job.rows);
  const int64_t columns = call.size(job.columns);
  const int64_t width = std::min(columns, program::kLongestRow);
  const int64_t height = ceil_div(kStripElements, width);
  const int64_t across = ceil_div(columns, width);
  const int64_t strips = ceil_div(rows, height) * across;
  parallel_for(ceil_div(strips, kTaskStrips), [&](int64_t task) {
    Interpreter interpreter(call, job.values, Region::kRow, Region::kColumn);
    for (int64_t strip = task * kTaskStrips; strip < std::min(strips, (task + 1) * kTaskStrips); ++strip) {
      const int64_t row = strip / across * height;
      const int64_t column = strip % across * width;
      const int64_t down = std::min(height, rows - row);
      interpreter.run({row, column}, down, std::min(width, columns - column));
      for (size_t result = 0; result < job.values.size(); ++result) {
        const int64_t own = call.elements_of(result) / rows;
        visit_type(call.code.results[result].type, [&]<class T>(T) {
          const auto values = [&] {
            if constexpr (std::is_integral_v<T>) {
              return interpreter.integers(job.values[result]);
            } else {
              return interpreter.reals(job.values[result]);
            }
          }();
          T* const start = static_cast<T*>(call.results[result]) + row * own;
          for (int64_t i = 0; i < down; ++i) {
            for (int64_t j = 0; j < std::min(width, own - column); ++j) start[i * own + column + j] = static_cast<T>(values(i, j));
          }
        });
      }
    }
  });
}

void run_job(const Call& call, const Attention& job, const ParallelFor& parallel_for) {
  const Problem problem = call.attention();
  if (job.bias == program::kNone && job.keep == program::kNone) return attend(problem, parallel_for);
  const ComputedMask mask(call, problem, parallel_for);
  attend(problem, parallel_for, &mask);
}

float activated(float x, Product::Activation activation) {
  if (activation == Product::Activation::kRelu) return larger(x, 0);
  const float slope = 2 * std::sqrt(2 / std::numbers::pi_v<float>);
  return activation == Product::Activation::kTanhGelu ? x * sigmoid(slope * (x + 0.044715F * x * x * x)) : x;
}

void run_job(const Call& call, const Product& job, const ParallelFor& parallel_for) {
  constexpr int64_t kRows = 32;
  const int64_t rows = call.size(job.rows);
  const int64_t depth = call.size(job.depth);
  const int64_t columns = call.size(job.columns);
  visit_type(call.code.results[0].type, [&]<class T>(T) {
    const auto entry = [&](size_t operand, int64_t at) { return static_cast<float>(static_cast<const T*>(call.operands[operand])[at]); };
    parallel_for(ceil_div(rows, kRows), [&](int64_t task) {
      const int64_t first = task * kRows;
      const int64_t count = std::min(kRows, rows - first);
      std::vector<float> sums(count * columns);
      std::vector<float> weights(columns);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < columns; ++j) weights[j] = entry(1, k * columns + j);
        for (int64_t i = 0; i < count; ++i) {
          const float x = entry(0, (first + i) * depth + k);
          for (int64_t j = 0; j < columns; ++j) sums[i * columns + j] += x * weights[j];
        }
      }
      for (int64_t at = 0; at < count * columns; ++at)
        static_cast<T*>(call.results[0])[first * columns + at] = static_cast<T>(activated(sums[at] + entry(2, at % columns), job.activation));
    });
  });
}

}  // namespace

void run(const Call& call, const ParallelFor& parallel_for) {
  std::visit([&](const auto& job) { run_job(call, job, parallel_for); }, call.code.job);
}

}  // namespace onnxfit::kernels::cpu
