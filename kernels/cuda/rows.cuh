// All that a warp does for its 16 queries, apart from the two products.
#pragma once

#include "cuda/masks.cuh"
#include "cuda/softmax.cuh"

namespace onnxfit::kernels::cuda {

// Twice as wide, for loading two entries of a mask at once.
__device__ uint16_t pair_of(uint8_t);
__device__ uint32_t pair_of(uint16_t);
__device__ uint2 pair_of(uint32_t);

template <class T, int kKeys, class Mask>
class Rows {
 public:
  using Scores = typename Softmax<T, kKeys>::Scores;
  using Weights = typename Softmax<T, kKeys>::Weights;

  // The rows begin `offset` queries into the block. Those past the end repeat the last query.
  ONNXFIT_DEVICE Rows(const TensorProblem& problem, const Mask& mask, const QueryBlock& block, int offset)
      : problem_(problem),
        mask_(mask),
        block_(block),
        first_query_(block.first_query + offset),
        softmax_(scales_first() ? kLog2E : scale() * kLog2E) {
    const int visible = problem.causal ? min(block.keys, first_query_ + 1) : block.keys;
    plain_keys_ = uniform(!Mask::kIsComputed && (scales_first() || problem.masking != Masking::kNone) ? 0 : visible);
    if constexpr (Mask::kIsComputed) scale_ = scale();
  }

  template <int kPairs>
  ONNXFIT_DEVICE void load_queries(int first_column, uint32_t (&queries)[kPairs]) const {
    const T* const rows[2] = {row_start<const T>(problem_.q, 0), row_start<const T>(problem_.q, 1)};
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const int column = first_column + column_of_pair(pair);
      const bool inside = first_column + pair / 2 * 8 < static_cast<int>(problem_.qk_size);
      queries[pair] = inside ? __ldg(reinterpret_cast<const uint32_t*>(rows[pair % 2] + column)) : 0;
    }
  }

  // Turns the products of the queries and a tile of keys into weights for that tile's values. `tile` is an entry
  // of KeyTiles.
  template <int kOutputs>
  ONNXFIT_DEVICE void weigh(int tile, Scores& scores, Weights& weights, float (&output)[kOutputs]) {
    const int first_key = (tile >> 1) * kKeys;
    const bool is_cut = first_key + kKeys > plain_keys_;
    float unit = 1;
    if constexpr (Mask::kIsComputed) {
      if (tile & 1) {
        compute_mask(first_key, scores);
        if (is_cut) hide_later_keys(first_key, scores);
      } else {
        unit = scale_;
      }
    } else if (__builtin_expect(is_cut, 0)) {
      read_mask(first_key, scores);
      hide_later_keys(first_key, scores);
    }
    softmax_.step(scores, unit, weights, output);
  }

  template <int kOutputs>
  ONNXFIT_DEVICE void store_partial(int split, int first_column, const float (&output)[kOutputs]) const {
    const float unit = narrowed() ? problem_.v_units[flat_kv_head()] : 1;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float4 header = {softmax_.reference(row), softmax_.sum(row), softmax_.rate(), 0};
      const int query = first_query_ + row_of_pair(row);
      if (query >= problem_.queries) continue;
      const int64_t index = (block_.batch * problem_.heads + block_.head) * problem_.queries + query;
      float* const start = problem_.partials + (index * problem_.splits + split) * (kPartialHeader + problem_.v_size);
      if (first_column + column_of_pair(0) == 0) *reinterpret_cast<float4*>(start) = header;
#pragma unroll
      for (int pair = row; pair < kOutputs / 2; pair += 2) {
        if (first_column + pair / 2 * 8 >= static_cast<int>(problem_.v_size)) break;
        *reinterpret_cast<float2*>(start + kPartialHeader + first_column + column_of_pair(pair)) = {output[2 * pair] * unit, output[2 * pair + 1] * unit};
      }
    }
  }

  template <int kOutputs>
  ONNXFIT_DEVICE void store(int first_column, const float (&output)[kOutputs]) const {
    const float unit = narrowed() ? problem_.v_units[flat_kv_head()] : 1;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float sum = softmax_.sum(row);
      const float factor = sum == 0 ? problem_.blind : __fdividef(1, sum) * unit;
      if (first_query_ + row_of_pair(row) >= problem_.queries) continue;
      float* const wide = row_start<float>(problem_.y, row) + first_column;
      T* const narrow = row_start<T>(problem_.y, row) + first_column;
#pragma unroll
      for (int pair = row; pair < kOutputs / 2; pair += 2) {
        if (first_column + pair / 2 * 8 >= static_cast<int>(problem_.v_size)) break;
        const float2 value = {output[2 * pair] * factor, output[2 * pair + 1] * factor};
        if (narrowed()) {
          *reinterpret_cast<float2*>(wide + column_of_pair(pair)) = value;
        } else {
          *reinterpret_cast<uint32_t*>(narrow + column_of_pair(pair)) = pack<T>(value.x, value.y);
        }
      }
    }
  }

 private:
  ONNXFIT_DEVICE bool narrowed() const { return kIsHalf<T> && problem_.element == Element::kFloat32; }
  ONNXFIT_DEVICE int64_t flat_kv_head() const { return block_.batch * problem_.kv_heads + block_.kv_head; }

  ONNXFIT_DEVICE float scale() const {
    if (!narrowed()) return problem_.scale;
    return problem_.scale *
           (problem_.q_units[block_.batch * problem_.heads + block_.head] * problem_.k_units[flat_kv_head()]);
  }

  // The scale normally joins the softmax's rate, at no cost. That rules out a bias, and odd scales.
  ONNXFIT_DEVICE bool scales_first() const {
    return Mask::kIsComputed || problem_.masking == Masking::kAdditive || !(problem_.scale > 1e-6F);
  }

  template <class Entry, class Data>
  ONNXFIT_DEVICE Entry* row_start(const Operand<Data>& operand, int row) const {
    return static_cast<Entry*>(operand.data) + operand.strides.offset(block_.batch, block_.head, query(row));
  }

  ONNXFIT_DEVICE int query(int row) const {
    return min(first_query_ + row_of_pair(row), static_cast<int>(problem_.queries) - 1);
  }

  ONNXFIT_DEVICE void compute_mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const MaskPair entries = mask_(block_.batch, block_.head, query(pair % 2), first_key + column_of_pair(pair));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float& score = scores[2 * pair + i];
        score = entries.keep[i] ? fmaf(score, scale_, entries.bias[i]) : Mask::fill();
      }
    }
  }

  ONNXFIT_DEVICE void read_mask(int first_key, Scores& scores) const {
    if (scales_first()) {
      const float factor = scale();
#pragma unroll
      for (float& score : scores) score *= factor;
    }
    if (problem_.masking == Masking::kBoolean) {
      combine<uint8_t>(first_key, scores, [](float score, uint8_t attend) { return attend ? score : -INFINITY; });
    } else if (problem_.masking == Masking::kAdditive && narrowed()) {
      combine<uint32_t>(first_key, scores, [](float score, uint32_t bias) { return score + __uint_as_float(bias); });
    } else if (problem_.masking == Masking::kAdditive) {
      combine<uint16_t>(first_key, scores, [](float score, uint16_t bias) { return score + static_cast<float>(T{bias}); });
    }
  }

  ONNXFIT_DEVICE void hide_later_keys(int first_key, Scores& scores) const {
    if (first_key + kKeys <= (problem_.causal ? min(block_.keys, first_query_ + 1) : block_.keys)) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int end = problem_.causal ? min(block_.keys, first_query_ + row_of_pair(row) + 1) : block_.keys;
      const int visible = end - first_key - column_of_pair(0);
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        if (i / 2 * 8 + i % 2 >= visible) scores[i / 2 * 4 + 2 * row + i % 2] = -INFINITY;
      }
    }
  }

  template <class Entry, class Combine>
  ONNXFIT_DEVICE void combine(int first_key, Scores& scores, const Combine& combined) const {
    using Pair = decltype(pair_of(Entry()));
    const int keys = problem_.keys;
    const bool has_columns = problem_.mask.strides.column != 0;
    const bool in_pairs = has_columns && keys % 2 == 0 && first_key + kKeys <= keys &&
                          reinterpret_cast<uintptr_t>(problem_.mask.data) % sizeof(Pair) == 0;
    const Entry* const rows[2] = {row_start<const Entry>(problem_.mask, 0),
                                  row_start<const Entry>(problem_.mask, 1)};
    if (in_pairs) {
#pragma unroll
      for (int pair = 0; pair < kKeys / 4; ++pair) {
        const Pair both =
            __ldg(reinterpret_cast<const Pair*>(rows[pair % 2] + first_key + column_of_pair(pair)));
        Entry entries[2];
        memcpy(entries, &both, sizeof(both));
        scores[2 * pair] = combined(scores[2 * pair], entries[0]);
        scores[2 * pair + 1] = combined(scores[2 * pair + 1], entries[1]);
      }
      return;
    }
    // Keys past the end take the last entry, and are hidden later. The exit also bounds the loads in flight,
    // each of which holds a register.
    const int last = has_columns ? keys - 1 : 0;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      if (i % 16 == 0 && first_key + 2 * i >= keys) break;
      const int key = min(first_key + column_of_pair(i / 2) + i % 2, last);
      scores[i] = combined(scores[i], __ldg(rows[i / 2 % 2] + key));
    }
  }

  const TensorProblem& problem_;
  const Mask& mask_;
  const QueryBlock& block_;
  float scale_ = 1;
  int first_query_;
  int plain_keys_;  // Tiles that end by here need no masking.
  Softmax<T, kKeys> softmax_;
};

}  // namespace onnxfit::kernels::cuda
