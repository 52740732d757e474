// Attention in plain fp32. A block takes 64 queries and 64 keys at a time, and each thread 4 by 4 of those.
#pragma once

#include "cuda/masks.cuh"

namespace onnxfit::kernels::cuda::in_fp32 {

inline constexpr int kTile = kExactTile;
inline constexpr int kSide = 16;  // Of the square of threads.
inline constexpr int kEach = kTile / kSide;

static_assert(kSide * kSide == kExactThreads);

using Tile = float4[kTile][kSide + 1];
using Square = float[kEach][kEach];

// A thread has queries `down + 16 i`, keys `across + 16 j`, and columns `4 across + j` of each panel of V.
ONNXFIT_DEVICE int across() { return threadIdx.x % kSide; }
ONNXFIT_DEVICE int down() { return threadIdx.x / kSide; }

// What lies outside `rows` by `columns` is filled with zeros.
ONNXFIT_DEVICE void load(const float* start, int64_t row_stride, int rows, int columns, Tile& tile) {
  for (int row = down(); row < kTile; row += kSide) {
    const bool inside = row < rows && 4 * across() < columns;
    tile[row][across()] =
        inside ? reinterpret_cast<const float4*>(start + row * row_stride)[across()] : float4{};
  }
}

template <class Combine>
ONNXFIT_DEVICE float reduce_across(float value, const Combine& combine) {
  for (int step = 1; step < kSide; step *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

ONNXFIT_DEVICE const float* row_start(const Operand<const void>& operand, int batch, int head, int row) {
  return static_cast<const float*>(operand.data) + operand.strides.offset(batch, head, row);
}

ONNXFIT_DEVICE void add_scores(const Problem& problem, const QueryBlock& block, int key, Tile& left,
                               Tile& right, Square& scores) {
  for (int column = 0; column < problem.qk_size; column += kTile) {
    const int columns = min(static_cast<int>(problem.qk_size) - column, kTile);
    __syncthreads();
    load(row_start(problem.q, block.batch, block.head, block.first_query) + column, problem.q.strides.row,
         problem.queries - block.first_query, columns, left);
    load(row_start(problem.k, block.batch, block.kv_head, key) + column, problem.k.strides.row,
         block.keys - key, columns, right);
    __syncthreads();
#pragma unroll 2
    for (int c = 0; c < columns / 4; ++c) {
#pragma unroll
      for (int at = 0; at < kEach * kEach; ++at) {
        const float4 q = left[down() + at / kEach * kSide][c];
        const float4 k = right[across() + at % kEach * kSide][c];
        float& score = scores[at / kEach][at % kEach];
        score = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, score))));
      }
    }
  }
}

template <class Mask>
ONNXFIT_DEVICE float masked(const Problem& problem, const Mask& mask, const QueryBlock& block, int query, int key,
                            float score) {
  if (query >= problem.queries || key >= block.keys || (problem.causal && key > query)) return -INFINITY;
  if constexpr (Mask::kIsComputed) {
    const MaskPair pair = mask(block.batch, block.head, query, key & ~1);
    return (key % 2 == 0 ? pair.keep[0] : pair.keep[1]) ? score + (key % 2 == 0 ? pair.bias[0] : pair.bias[1]) : Mask::fill();
  }
  if (problem.masking == Masking::kNone) return score;
  const int64_t at =
      problem.mask.strides.offset(block.batch, block.head, query) + key * problem.mask.strides.column;
  if (problem.masking == Masking::kAdditive) return score + static_cast<const float*>(problem.mask.data)[at];
  return static_cast<const uint8_t*>(problem.mask.data)[at] != 0 ? score : -INFINITY;
}

// Each tile is summed apart, which keeps the rounding error of long rows small.
ONNXFIT_DEVICE void add_output(const Tile& weights, const Tile& values, const float (&decay)[kEach],
                               float4 (&output)[kEach]) {
  float4 part[kEach] = {};
#pragma unroll 2
  for (int key = 0; key < kTile; key += 4) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const float4 w = weights[down() + i * kSide][key / 4];
      const float weight[4] = {w.x, w.y, w.z, w.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float4 v = values[key + j][across()];
        part[i] = {fmaf(weight[j], v.x, part[i].x), fmaf(weight[j], v.y, part[i].y),
                   fmaf(weight[j], v.z, part[i].z), fmaf(weight[j], v.w, part[i].w)};
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    output[i] = {fmaf(output[i].x, decay[i], part[i].x), fmaf(output[i].y, decay[i], part[i].y),
                 fmaf(output[i].z, decay[i], part[i].z), fmaf(output[i].w, decay[i], part[i].w)};
  }
}

template <int kPanels, class Mask>
ONNXFIT_DEVICE void attend_block(const Problem& problem, const Mask& mask, const QueryBlock& block, Tile& left, Tile& right) {
  float4 output[kPanels][kEach] = {};
  float largest[kEach] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float sum[kEach] = {};
  for (int key = 0; key < block.keys; key += kTile) {
    Square scores = {};
    float decay[kEach];
    add_scores(problem, block, key, left, right, scores);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = down() + i * kSide;
      const float before = largest[i];
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        scores[i][j] = masked(problem, mask, block, block.first_query + row, key + across() + j * kSide,
                              scores[i][j] * problem.scale);
        largest[i] = fmaxf(largest[i], scores[i][j]);
      }
      largest[i] = reduce_across(largest[i], [](float a, float b) { return fmaxf(a, b); });
      decay[i] = expf(before - largest[i]);
      sum[i] *= decay[i];
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const float weight = expf(scores[i][j] - largest[i]);
        reinterpret_cast<float*>(left[row])[across() + j * kSide] = weight;
        sum[i] += weight;
      }
    }
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (panel * kTile >= problem.v_size) break;
      if (panel > 0) __syncthreads();
      load(row_start(problem.v, block.batch, block.kv_head, key) + panel * kTile, problem.v.strides.row,
           block.keys - key, problem.v_size - panel * kTile, right);
      __syncthreads();
      add_output(left, right, decay, output[panel]);
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const float total = reduce_across(sum[i], [](float a, float b) { return a + b; });
    const float factor = total == 0 ? problem.blind : 1 / total;
    const int query = block.first_query + down() + i * kSide;
    float* const row =
        static_cast<float*>(problem.y.data) + problem.y.strides.offset(block.batch, block.head, query);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int column = panel * kTile + 4 * across();
      const float4 value = output[panel][i];
      if (query >= problem.queries || column >= problem.v_size) continue;
      *reinterpret_cast<float4*>(row + column) = {value.x * factor, value.y * factor, value.z * factor,
                                                  value.w * factor};
    }
  }
}

// If `only_if` is given, this does nothing unless that word is set.
template <bool kIsWide, class Mask>
ONNXFIT_DEVICE void run(const Problem& problem, const Mask& mask, const unsigned* only_if) {
  __shared__ Tile left, right;
  if (only_if != nullptr && *only_if == 0) return;
  for (int64_t index = blockIdx.x; index < QueryBlock::count(problem, kTile); index += gridDim.x) {
    attend_block<kIsWide ? kMaxHeadSize / kTile : 2>(problem, mask, QueryBlock(problem, index, kTile), left, right);
  }
}

}  // namespace onnxfit::kernels::cuda::in_fp32
