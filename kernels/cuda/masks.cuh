// Which tiles of keys a block of queries visits, under a mask that is stored or computed.
//
// A computed mask is a struct that the library generates. Its call gives the entries of two neighbouring
// keys.
#pragma once

#include "cuda/fragments.cuh"

namespace onnxfit::kernels::cuda {

// The problem says all.
struct StoredMask {
  static constexpr bool kIsComputed = false;
  static constexpr bool kHasLists = false;
};

struct MaskPair {
  float bias[2];
  bool keep[2];
};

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

// A list is its length, at least 1, and then twice the number of each tile, plus 1 if it has to be masked.
template <class Mask, int kQueries, int kKeys>
class KeyTiles {
 public:
  ONNXFIT_DEVICE KeyTiles(const Mask& mask, const QueryBlock& block) {
    if constexpr (Mask::kHasLists) {
      list_ = mask.lists.entries + block.batch * mask.lists.batch_stride +
              block.first_query / kQueries * mask.lists.block_stride;
      count = __ldg(list_++);
    } else {
      count = ceil_div(block.keys, kKeys);
    }
  }

  ONNXFIT_DEVICE int entry(int position) const {
    return Mask::kHasLists ? __ldg(list_ + position) : 2 * position + 1;
  }
  ONNXFIT_DEVICE static int first_key(int entry) { return (entry >> 1) * kKeys; }

  int count;

 private:
  const int* list_ = nullptr;
};

// One block writes one list. Each warp takes 16 queries through some of the tiles.
template <class Mask, int kQueries, int kKeys>
ONNXFIT_DEVICE void list_tiles(const Problem& problem, const Mask& mask) {
  constexpr int kVisible = 1, kStrong = 2, kMasked = 4;
  constexpr int kRowWarps = Mask::kVariesByQuery ? kQueries / kWarpRows : 1;
  __shared__ int is_clear[kQueries];
  const int blocks = mask.lists.block_stride != 0 ? ceil_div<int>(problem.queries, kQueries) : 1;
  const int batch = blockIdx.x / blocks;
  const int first_query = blockIdx.x % blocks * kQueries;
  const int keys =
      problem.causal ? min(static_cast<int>(problem.keys), first_query + kQueries) : problem.keys;
  const int tiles = ceil_div(keys, kKeys);
  int* const list =
      mask.lists.entries + batch * mask.lists.batch_stride + blockIdx.x % blocks * mask.lists.block_stride;
  for (int tile = threadIdx.x; tile < tiles; tile += kListThreads) list[1 + tile] = 0;
  if (threadIdx.x < kQueries) is_clear[threadIdx.x] = threadIdx.x >= kRowWarps * kWarpRows;
  __syncthreads();

  const int first_row = warp_index() % kRowWarps * kWarpRows;
  float highest[2] = {-INFINITY, -INFINITY};
  for (int tile = warp_index() / kRowWarps; tile < tiles; tile += kListThreads / kWarpSize / kRowWarps) {
    float top[2] = {-INFINITY, -INFINITY};
    bool is_masked = (tile + 1) * kKeys > keys;
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const int query =
          min(first_query + first_row + row_of_pair(pair), static_cast<int>(problem.queries) - 1);
      const int key = tile * kKeys + column_of_pair(pair);
      const MaskPair entries = mask(batch, 0, query, key);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        // Nothing is known of a bias that differs by head.
        const float bias = !entries.keep[i] ? Mask::fill() : Mask::kBiasVariesByHead ? 1 : entries.bias[i];
        const bool is_hidden = key + i >= (Mask::kIsCausal ? min(keys, query + 1) : keys);
        is_masked |= is_hidden || !entries.keep[i] || bias != 0;
        top[pair % 2] = is_hidden ? top[pair % 2] : larger(top[pair % 2], bias);
      }
    }
    const float most = larger(top[0], top[1]);
    const int flags =
        __reduce_or_sync(kAllLanes, (most != -INFINITY ? kVisible : 0) | (most <= kFaintBias ? 0 : kStrong) |
                                        (is_masked ? kMasked : 0));
    if (lane() == 0) atomicOr(list + 1 + tile, flags);
    highest[0] = fmaxf(highest[0], top[0]), highest[1] = fmaxf(highest[1], top[1]);
  }
  for (int row = 0; row < 2; ++row) {
    if (highest[row] >= kClearBias && !Mask::kBiasVariesByHead)
      atomicOr(is_clear + first_row + row_of_pair(row), 1);
  }
  __syncthreads();
  const int wanted = __syncthreads_and(threadIdx.x >= kQueries || is_clear[threadIdx.x]) ? kStrong : kVisible;
  if (warp_index() > 0) return;
  int count = 0;
  for (int first = 0; first < tiles; first += kWarpSize) {
    const int tile = first + lane();
    const int flags = tile < tiles ? __ldcg(list + 1 + tile) : 0;
    const unsigned kept = __ballot_sync(kAllLanes, flags & wanted);
    if (flags & wanted)
      list[1 + count + __popc(kept & ((1U << lane()) - 1))] = 2 * tile + (flags & kMasked ? 1 : 0);
    count += __popc(kept);
  }
  if (lane() == 0) list[0] = max(count, 1);
  if (lane() == 0 && count == 0) list[1] = 1;
}

}  // namespace onnxfit::kernels::cuda
