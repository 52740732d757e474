#include "cpu/computed_mask.h"

#include <algorithm>

namespace onnxfit::kernels::cpu {

using program::Attention;
using program::kNone;

ComputedMask::ComputedMask(const Call& call, const Problem& problem, const ParallelFor& parallel_for)
    : call_(call), job_(std::get<Attention>(call.code.job)), problem_(problem), across_(ceil_div(problem.keys, kKeys)) {
  const auto varies = [&](int axis) { return ((call.code.depends(job_.bias) | call.code.depends(job_.keep)) & program::on(axis)) != 0; };
  batches_ = varies(Attention::kBatch) ? problem.batch : 1;
  blocks_ = varies(Attention::kQuery) || problem.causal ? ceil_div(problem.queries, kQueries) : 1;
  if (varies(Attention::kHead)) return;
  tiles_.resize(batches_ * blocks_ * across_);
  parallel_for(batches_ * blocks_, [&](int64_t row) { sort_tiles(row / blocks_, row % blocks_ * kQueries, tiles_.data() + row * across_); });
}

void ComputedMask::sort_tiles(int64_t batch, int64_t query, Tile* tiles) const {
  Interpreter own = interpreter();
  const int64_t queries = std::min(kQueries, problem_.queries - query);
  std::vector<float> highest(across_, -INFINITY);
  std::array<bool, kQueries> is_clear = {};
  for (int64_t tile = 0; tile < across_ && (!problem_.causal || tile * kKeys < query + queries); ++tile) {
    const int64_t keys = std::min(kKeys, problem_.keys - tile * kKeys);
    std::array<float, kQueries * kKeys> biases = {};
    apply(own, {batch, 0, query, tile * kKeys}, queries, keys, biases.data(), kQueries);
    tiles[tile] = Tile::kPlain;
    for (int64_t key = 0; key < keys; ++key) {
      for (int64_t i = problem_.causal ? std::max<int64_t>(tile * kKeys + key - query, 0) : 0; i < queries; ++i) {
        const float bias = biases[key * kQueries + i];
        if (bias != 0) tiles[tile] = Tile::kMasked;
        highest[tile] = std::max(highest[tile], std::isnan(bias) ? 0 : bias);
        is_clear[i] = is_clear[i] || bias >= kClearBias;
      }
    }
  }
  const float hidden = std::ranges::count(is_clear, true) == queries ? kFaintBias : -INFINITY;
  for (int64_t tile = 0; tile < across_; ++tile) tiles[tile] = highest[tile] <= hidden ? Tile::kSkipped : tiles[tile];
}

ComputedMask::Tile ComputedMask::tile(int64_t batch, int64_t query, int64_t key) const {
  return tiles_.empty() ? Tile::kMasked : tiles_[(batch % batches_ * blocks_ + query / kQueries % blocks_) * across_ + key / kKeys];
}

Interpreter ComputedMask::interpreter() const { return {call_, {job_.bias, job_.keep}, Attention::kKey, Attention::kQuery}; }

void ComputedMask::apply(Interpreter& interpreter, const std::array<int64_t, 4>& corner, int64_t queries, int64_t keys, float* scores, int64_t stride) const {
  interpreter.run(corner, keys, queries);
  if (job_.bias != kNone) {
    const auto bias = interpreter.reals(job_.bias);
    for (int64_t key = 0; key < keys; ++key) {
      for (int64_t i = 0; i < queries; ++i) scores[key * stride + i] += bias(key, i);
    }
  }
  if (job_.keep == kNone) return;
  const auto keep = interpreter.integers(job_.keep);
  const float fill = call_.code.real(job_.fill);
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t i = 0; i < queries; ++i) scores[key * stride + i] = keep(key, i) != 0 ? scores[key * stride + i] : fill;
  }
}

}  // namespace onnxfit::kernels::cpu
