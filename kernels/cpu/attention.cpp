// Everything is kept transposed, with one query in each vector lane. Softmax then needs no reduction across
// lanes, K and V are only ever broadcast, and one multiplication routine serves both products.
#include "cpu/attention.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <limits>
#include <new>
#include <numbers>
#include <optional>
#include <utility>

#include "attention/elements.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace onnxfit::kernels::cpu {
namespace HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;

constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
// A block of accumulators is kRows by kWideGroup vectors: three quarters of the registers.
constexpr int64_t kRows = HWY_ARCH_X86 && kLanes < 16 ? 4 : 8;
constexpr int64_t kWideGroup = 3;
constexpr int64_t kKeyTile = ComputedMask::kKeys;
constexpr int64_t kTaskQueries = 288;
constexpr int64_t kCacheLine = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

static_assert(kSizeMultiple % kRows == 0 && kKeyTile % kRows == 0 &&
              kTaskQueries % ComputedMask::kQueries == 0 && ComputedMask::kQueries % (kWideGroup * kLanes) == 0);

// e^x for x <= 0, within (3 + |x| / 4) ulp. Gives 0 where the result would be subnormal, and NaN for NaN.
HWY_INLINE Vector exp_nonpositive(Vector x) {
  const Vector log2e = hn::Set(kTag, std::numbers::log2e_v<float>);
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
  const Vector rounder = hn::Set(kTag, 0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, log2e, rounder);
  const Vector rest = hn::MulAdd(x, log2e, hn::Sub(rounder, shifted));
  Vector series = hn::Set(kTag, 1.3264727e-3F);
  for (const float coefficient : {9.671513e-3F, 5.5507336e-2F, 2.4022242e-1F, 6.93147e-1F, 1.0F}) {
    series = hn::MulAdd(series, rest, hn::Set(kTag, coefficient));
  }
  const Vector power =
      hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kTag, -87.0F)), hn::Mul(series, power));
}

// For r < kRows and v < kVectors, calls finish(r, v, the sum over i of scalars(r, i) * vectors[i][v]).
template <int64_t kVectors, class Finish>
HWY_INLINE void multiply(const float* scalars, int64_t row_stride, int64_t step, const float* vectors,
                         int64_t depth, const Finish& finish) {
  Vector sums[kRows][kVectors];  // Not std::array, whose constructor is compiled for another instruction set.
  for (auto& row : sums) {
    for (Vector& sum : row) sum = hn::Zero(kTag);
  }
  const float* const end = vectors + depth * kVectors * kLanes;
  do {
#pragma GCC unroll 8
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector scalar = hn::Set(kTag, scalars[r * row_stride]);
#pragma GCC unroll 3
      for (int64_t v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(scalar, hn::Load(kTag, vectors + v * kLanes), sums[r][v]);
      }
    }
    scalars += step;
    vectors += kVectors * kLanes;
  } while (vectors != end);
#pragma GCC unroll 8
  for (int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 3
    for (int64_t v = 0; v < kVectors; ++v) finish(r, v, sums[r][v]);
  }
}

// Into the second-level cache. The processor cannot foresee the next tile, whose rows lie far apart.
template <class T>
HWY_INLINE void prefetch(const T* start, int64_t count) {
  for (int64_t i = 0; i < count; i += kCacheLine / sizeof(T)) __builtin_prefetch(start + i, 0, 2);
}

using Strip = std::array<float, kLanes * kKeyTile>;

// Transposes strips[0] from kLanes rows to kLanes columns, in one of the two. Each riffle of the two halves
// moves the top bit of an entry's position to the bottom.
const Strip& transpose(std::array<Strip, 2>& strips) {
  constexpr int64_t kHalf = kLanes * kKeyTile / 2;
  size_t current = 0;
  for (int64_t rows = kLanes; rows > 1; rows /= 2, current ^= 1) {
    const float* HWY_RESTRICT from = strips[current].data();
    float* HWY_RESTRICT to = strips[current ^ 1].data();
    for (int64_t i = 0; i < kHalf; ++i) {
      to[2 * i] = from[i];
      to[2 * i + 1] = from[kHalf + i];
    }
  }
  return strips[current];
}

// Up to kTaskQueries queries of one head, in groups of kVectors vectors that share each tile of keys.
template <int64_t kVectors>
class Task {
 public:
  Task(const Problem& problem, const ComputedMask* computed, int64_t batch, int64_t head, int64_t first_query)
      : problem_(problem),
        computed_(computed),
        batch_(batch),
        head_(head),
        first_query_(first_query),
        queries_(std::min(kTaskQueries, problem.queries - first_query)),
        group_floats_((problem.qk_size + problem.v_size + 2) * kWidth) {
    const int64_t state_floats = ceil_div(queries_, kWidth) * group_floats_;
    memory_ =
        hwy::AllocateAligned<float>(state_floats + kKeyTile * (kWidth + problem.qk_size + problem.v_size));
    if (!memory_) throw std::bad_alloc();
    std::fill_n(memory_.get(), state_floats, 0.0F);
    scores_ = memory_.get() + state_floats;
    keys_ = scores_ + kKeyTile * kWidth;
    values_ = keys_ + kKeyTile * problem.qk_size;
  }

  void run() {
    visit_element(problem_.element, [&](auto element) { load_queries<decltype(element)>(); });
    const int64_t end = visible_keys(first_query_ + queries_);
    std::optional<Interpreter> interpreter;
    for (int64_t key = 0; key < end; key += kKeyTile) {
      bool is_loaded = false;
      for (int64_t query = 0; query < queries_; query += kWidth) {
        const Group group = group_of(query);
        const int64_t count = std::min(kKeyTile, visible_keys(group.first_query + group.queries) - key);
        const Tile tile = computed_ != nullptr ? computed_->tile(batch_, group.first_query, key) : Tile::kPlain;
        if (count <= 0 || tile == Tile::kSkipped) continue;
        if (!std::exchange(is_loaded, true)) {
          load_tile(problem_.k, problem_.qk_size, key, std::min(kKeyTile, end - key), keys_);
          load_tile(problem_.v, problem_.v_size, key, std::min(kKeyTile, end - key), values_);
        }
        score(group, count);
        if (tile == Tile::kMasked) {
          if (!interpreter) interpreter.emplace(computed_->interpreter());
          computed_->apply(*interpreter, {batch_, head_, group.first_query, key}, group.queries, count, scores_, kWidth);
        }
        mask(group, key, count);
        accumulate(group, count);
      }
    }
    visit_element(problem_.element, [&](auto element) { store_output<decltype(element)>(); });
  }

 private:
  using Tile = ComputedMask::Tile;

  static constexpr int64_t kWidth = kVectors * kLanes;

  // Each array has rows of kWidth floats.
  struct Group {
    int64_t first_query, queries;
    float* q;
    float* output;
    float* max;
    float* sum;
  };

  Group group_of(int64_t query) const {
    const int64_t start = query / kWidth * kWidth;
    float* const q = memory_.get() + query / kWidth * group_floats_;
    float* const output = q + problem_.qk_size * kWidth;
    float* const max = output + problem_.v_size * kWidth;
    return {first_query_ + start, std::min(kWidth, queries_ - start), q, output, max, max + kWidth};
  }

  int64_t visible_keys(int64_t end_query) const {
    return problem_.causal ? std::min(problem_.keys, end_query) : problem_.keys;
  }

  template <class T>
  void load_queries() {
    for (int64_t query = 0; query < queries_; ++query) {
      const Group group = group_of(query);
      const int64_t lane = query % kWidth;
      const T* row = static_cast<const T*>(problem_.q.data) +
                     problem_.q.strides.offset(batch_, head_, first_query_ + query);
      for (int64_t c = 0; c < problem_.qk_size; ++c)
        group.q[c * kWidth + lane] = static_cast<float>(row[c]) * problem_.scale;
      group.max[lane] = std::numeric_limits<float>::lowest();  // Not -inf, which would give -inf - -inf.
    }
  }

  template <class T>
  void store_output() const {
    for (int64_t query = 0; query < queries_; ++query) {
      const Group group = group_of(query);
      const int64_t lane = query % kWidth;
      const float factor = group.sum[lane] == 0 ? problem_.blind : 1 / group.sum[lane];
      T* row =
          static_cast<T*>(problem_.y.data) + problem_.y.strides.offset(batch_, head_, first_query_ + query);
      for (int64_t c = 0; c < problem_.v_size; ++c) row[c] = T(group.output[c * kWidth + lane] * factor);
    }
  }

  // Converts rows to contiguous fp32, padded with zeros to a multiple of kRows.
  void load_tile(const Operand<const void>& operand, int64_t size, int64_t first, int64_t count,
                 float* tile) const {
    const int64_t kv_head = head_ / (problem_.heads / problem_.kv_heads);
    visit_element(problem_.element, [&]<class T>(T) HWY_ATTR {
      for (int64_t key = 0; key < count; ++key) {
        const T* row =
            static_cast<const T*>(operand.data) + operand.strides.offset(batch_, kv_head, first + key);
        for (int64_t c = 0; c < size; ++c) tile[key * size + c] = static_cast<float>(row[c]);
        if (first + key + kKeyTile < problem_.keys) prefetch(row + kKeyTile * operand.strides.row, size);
      }
    });
    std::fill(tile + count * size, tile + ceil_div(count, kRows) * kRows * size, 0.0F);
  }

  HWY_NOINLINE void score(const Group& group, int64_t count) {
    const int64_t size = problem_.qk_size;
    for (int64_t key = 0; key < count; key += kRows) {
      float* const scores = scores_ + key * kWidth;
      multiply<kVectors>(keys_ + key * size, size, 1, group.q, size,
                         [=](int64_t r, int64_t v, Vector sum)
                             HWY_ATTR { hn::Store(sum, kTag, scores + r * kWidth + v * kLanes); });
    }
  }

  void mask(const Group& group, int64_t first_key, int64_t count) {
    if (problem_.masking == Masking::kBoolean) {
      // A hidden score is replaced, not lowered, so that even NaN stays hidden.
      combine<uint8_t>(group, first_key, count, [](Vector score, Vector attend) HWY_ATTR {
        return hn::IfThenElse(hn::Eq(attend, hn::Zero(kTag)), hn::Set(kTag, -kInfinity), score);
      });
    } else if (problem_.masking == Masking::kAdditive) {
      visit_element(problem_.element, [&]<class T>(T) HWY_ATTR {
        combine<T>(group, first_key, count,
                   [](Vector score, Vector bias) HWY_ATTR { return hn::Add(score, bias); });
      });
    }
    if (!problem_.causal) return;
    for (int64_t key = 0; key < count; ++key) {
      const int64_t earlier = std::clamp<int64_t>(first_key + key - group.first_query, 0, kWidth);
      std::fill_n(scores_ + key * kWidth, earlier, -kInfinity);
    }
  }

  template <class T, class Combine>
  void combine(const Group& group, int64_t first_key, int64_t count, const Combine& combined) {
    const Strides strides = problem_.mask.strides;
    const T* mask = static_cast<const T*>(problem_.mask.data) +
                    strides.offset(batch_, head_, group.first_query) + first_key * strides.column;
    const auto update = [&](int64_t key, int64_t v, Vector entries) HWY_ATTR {
      float* const at = scores_ + key * kWidth + v * kLanes;
      hn::Store(combined(hn::Load(kTag, at), entries), kTag, at);
    };
    if (strides.row == 0) {
      for (int64_t key = 0; key < count; ++key) {
        const Vector entry = hn::Set(kTag, static_cast<float>(mask[key * strides.column]));
        for (int64_t v = 0; v < kVectors; ++v) update(key, v, entry);
      }
      return;
    }
    HWY_ALIGN std::array<Strip, 2> strips{};
    for (int64_t v = 0; v * kLanes < group.queries; ++v) {
      for (int64_t lane = 0; lane < std::min(kLanes, group.queries - v * kLanes); ++lane) {
        const T* const row = mask + (v * kLanes + lane) * strides.row;
        float* HWY_RESTRICT converted = &strips[0][lane * kKeyTile];
        if (strides.column == 0) {
          std::fill_n(converted, count, static_cast<float>(*row));
          continue;
        }
        for (int64_t key = 0; key < count; ++key) converted[key] = static_cast<float>(row[key]);
        prefetch(row + count, std::min(kKeyTile, problem_.keys - first_key - count));
      }
      const Strip& by_key = transpose(strips);
      for (int64_t key = 0; key < count; ++key) update(key, v, hn::Load(kTag, &by_key[key * kLanes]));
    }
  }

  // One step of the running softmax: output = output * decay + V' exp(scores - max).
  HWY_NOINLINE void accumulate(const Group& group, int64_t count) {
    Vector max[kVectors];
    Vector sum[kVectors];
    Vector decay[kVectors];
    float* const scores = scores_;
    for (int64_t v = 0; v < kVectors; ++v) {
      max[v] = hn::Load(kTag, group.max + v * kLanes);
      sum[v] = hn::Zero(kTag);
    }
    for (int64_t key = 0; key < count; ++key) {
      for (int64_t v = 0; v < kVectors; ++v) {
        max[v] = hn::Max(max[v], hn::Load(kTag, scores + key * kWidth + v * kLanes));
      }
    }
    for (int64_t key = 0; key < count; ++key) {
#pragma GCC unroll 3
      for (int64_t v = 0; v < kVectors; ++v) {
        float* const at = scores + key * kWidth + v * kLanes;
        const Vector weight = exp_nonpositive(hn::Sub(hn::Load(kTag, at), max[v]));
        hn::Store(weight, kTag, at);
        sum[v] = hn::Add(sum[v], weight);
      }
    }
    for (int64_t v = 0; v < kVectors; ++v) {
      decay[v] = exp_nonpositive(hn::Sub(hn::Load(kTag, group.max + v * kLanes), max[v]));
      hn::Store(max[v], kTag, group.max + v * kLanes);
      hn::Store(hn::MulAdd(hn::Load(kTag, group.sum + v * kLanes), decay[v], sum[v]), kTag,
                group.sum + v * kLanes);
    }
    const int64_t size = problem_.v_size;
    for (int64_t c = 0; c < size; c += kRows) {
      float* const output = group.output + c * kWidth;
      multiply<kVectors>(values_ + c, 1, size, scores, count,
                         [&](int64_t r, int64_t v, Vector part) HWY_ATTR {
                           float* const at = output + r * kWidth + v * kLanes;
                           hn::Store(hn::MulAdd(hn::Load(kTag, at), decay[v], part), kTag, at);
                         });
    }
  }

  const Problem& problem_;
  const ComputedMask* computed_;
  int64_t batch_, head_, first_query_, queries_, group_floats_;
  hwy::AlignedFreeUniquePtr<float[]> memory_;
  float* scores_ = nullptr;
  float* keys_ = nullptr;
  float* values_ = nullptr;
};

}  // namespace

void run_tasks(const Problem& problem, const ParallelFor& parallel_for, const ComputedMask* mask) {
  const int64_t tasks_per_head = ceil_div(problem.queries, kTaskQueries);
  parallel_for(problem.batch * problem.heads * tasks_per_head, [&](int64_t index) {
    const int64_t batch = index / tasks_per_head / problem.heads;
    const int64_t head = index / tasks_per_head % problem.heads;
    const int64_t first_query = index % tasks_per_head * kTaskQueries;
    if (problem.queries - first_query > 2 * kLanes) {
      Task<kWideGroup>(problem, mask, batch, head, first_query).run();
    } else {
      Task<1>(problem, mask, batch, head, first_query).run();
    }
  });
}

}  // namespace HWY_NAMESPACE
}  // namespace onnxfit::kernels::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfit::kernels::cpu {

HWY_EXPORT(run_tasks);

void attend(const Problem& problem, const ParallelFor& parallel_for, const ComputedMask* mask) {
  HWY_DYNAMIC_DISPATCH(run_tasks)(problem, parallel_for, mask);
}

}  // namespace onnxfit::kernels::cpu
#endif
