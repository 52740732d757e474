// All that a warp does for its 16 queries, apart from the two products.
#pragma once

#include <cmath>

#include "cuda/launch.h"
#include "cuda/softmax.cuh"

namespace onnxfit::kernels::cuda {

// Consecutive queries of one head: the unit of work.
struct QueryBlock {
  int batch, head, kv_head, first_query;
  int keys;  // How many its last query can see.

  static constexpr int64_t count(const Problem& problem, int64_t size) {
    return problem.batch * problem.heads * ceil_div(problem.queries, size);
  }

  // The last block of a head comes first, since it is the longest under a causal mask.
  ONNXFIT_DEVICE QueryBlock(const Problem& problem, int64_t index, int size) {
    const int per_head = ceil_div<int>(problem.queries, size);
    const int64_t flat_head = index / per_head;
    batch = flat_head / problem.heads;
    head = flat_head - batch * problem.heads;
    kv_head = head / (static_cast<int>(problem.heads) / static_cast<int>(problem.kv_heads));
    first_query = (per_head - 1 - static_cast<int>(index - flat_head * per_head)) * size;
    keys = problem.causal ? min(static_cast<int>(problem.keys), first_query + size) : problem.keys;
  }
};

template <class T, int kKeys>
class Rows {
 public:
  using Scores = typename Softmax<T, kKeys>::Scores;
  using Weights = typename Softmax<T, kKeys>::Weights;

  // The rows begin `offset` queries into the block. Those past the end repeat the last query.
  ONNXFIT_DEVICE Rows(const TensorProblem& problem, const QueryBlock& block, int offset)
      : problem_(problem),
        block_(block),
        first_query_(block.first_query + offset),
        softmax_(scales_first() ? kLog2E : scale() * kLog2E) {
    const int visible = problem.causal ? min(block.keys, first_query_ + 1) : block.keys;
    plain_keys_ = uniform(scales_first() || problem.masking != Masking::kNone ? 0 : visible);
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

  // Turns the products of the queries and a tile of keys into weights for that tile's values.
  template <int kOutputs>
  ONNXFIT_DEVICE void weigh(int first_key, Scores& scores, Weights& weights, float (&output)[kOutputs]) {
    if (__builtin_expect(first_key + kKeys > plain_keys_, 0)) mask(first_key, scores);
    softmax_.step(scores, weights, output);
  }

  template <int kOutputs>
  ONNXFIT_DEVICE void store(int first_column, const float (&output)[kOutputs]) const {
    const float unit = narrowed() ? problem_.v_units[flat_kv_head()] : 1;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float factor = softmax_.normaliser(row) * unit;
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
    return problem_.masking == Masking::kAdditive || !(problem_.scale > 1e-6F);
  }

  template <class Entry, class Data>
  ONNXFIT_DEVICE Entry* row_start(const Operand<Data>& operand, int row) const {
    const int query = min(first_query_ + row_of_pair(row), static_cast<int>(problem_.queries) - 1);
    return static_cast<Entry*>(operand.data) + operand.strides.offset(block_.batch, block_.head, query);
  }

  ONNXFIT_DEVICE void mask(int first_key, Scores& scores) const {
    if (scales_first()) {
      const float factor = scale();
#pragma unroll
      for (float& score : scores) score *= factor;
    }
    const auto add = [](float score, auto bias) { return score + static_cast<float>(bias); };
    if (problem_.masking == Masking::kBoolean) {
      combine<uint8_t>(first_key, scores,
                       [](float score, uint8_t attend) { return attend ? score : -INFINITY; });
    } else if (problem_.masking == Masking::kAdditive) {
      narrowed() ? combine<float>(first_key, scores, add) : combine<T>(first_key, scores, add);
    }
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
    using Pair = std::conditional_t<sizeof(Entry) == 1, uint16_t,
                                    std::conditional_t<sizeof(Entry) == 2, uint32_t, uint2>>;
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
  const QueryBlock& block_;
  int first_query_;
  int plain_keys_;  // Tiles that end by here need no masking.
  Softmax<T, kKeys> softmax_;
};

}  // namespace onnxfit::kernels::cuda
