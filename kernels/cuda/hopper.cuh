// Attention with wgmma. One thread streams tiles of K and V into a ring in shared memory. Each warpgroup
// keeps 64 queries in registers, and while one takes exponentials the others have the tensor cores.
#pragma once

#include "cuda/hopper_instructions.cuh"
#include "cuda/rows.cuh"

namespace onnxfit::kernels::cuda {

template <class T, HopperShape kShape, class Mask>
class HopperKernel {
 public:
  static constexpr int kBlockQueries = kShape.queries();
  static constexpr int kPanels = kShape.panels();
  static constexpr int kPanelBytes = kShape.keys * kPanelRowBytes;
  static constexpr int kTileBytes = kShape.tile_bytes();
  static constexpr int kSlots = kShape.slots;
  static constexpr int kWarps = kShape.groups * kGroupWarps;
  static constexpr int kScoreBytes = kShape.score_bytes();
  static constexpr int kQueryPanelBytes = kGroupRows * kPanelRowBytes;
  static constexpr int kQueryBytes = kShape.query_bytes();
  static constexpr int kQueryStart = kSlots * kTileBytes;
  static constexpr int kExchangeStart = kShape.exchange_start();
  static constexpr int kBarrierStart = kShape.barrier_start();

  static_assert(kShape.shared_bytes() <= 227 * 1024);

  ONNXFIT_DEVICE HopperKernel(const TensorProblem& problem, const Mask& mask, char* shared)
      : problem_(problem),
        mask_(mask),
        shared_(shared),
        base_(uniform(shared_address(shared))),
        warp_(warp_index()),
        exchange_(warp_) {}

  ONNXFIT_DEVICE void run(const TensorMap& k, const TensorMap& v) {
    if (threadIdx.x < kSlots) {
      filled(threadIdx.x).initialise(1);
      emptied(threadIdx.x).initialise(kWarps);
      publish_shared_writes();
    }
    __syncthreads();
    if (warp_ >= kWarps) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCopyRegisters));
      if (threadIdx.x == kWarps * kWarpSize) copy(k, v);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kComputeRegisters));
      if (group() == kShape.groups - 1) pass_turn();
      for (int64_t index = blockIdx.x; index < blocks(); index += gridDim.x) {
        compute(QueryBlock(problem_, index, kBlockQueries));
      }
      if (group() == 0) await_turn();
    }
  }

 private:
  static constexpr int kCopyRegisters = kShape.groups == 2 ? 24 : 32;
  static constexpr int kComputeRegisters = kShape.groups == 2 ? 240 : 160;
  static constexpr int kDepth = ceil_div(kShape.columns, 16) * 16;
  static constexpr int kWidestProduct = 128;
  static constexpr bool kTakesTurns = kShape.halves == 1;

  using WarpRows = Rows<T, kShape.keys, Mask>;
  using Tiles = KeyTiles<Mask, kBlockQueries, kShape.keys>;
  using Queries = uint32_t[kDepth / 4];
  using Output = float[kShape.columns / 2];

  // The first of each run of named barriers.
  static constexpr int kTurnBarrier = 1;
  static constexpr int kQueryBarrier = 5;
  static constexpr int kExchangeBarrier = 9;

  ONNXFIT_DEVICE int64_t blocks() const { return QueryBlock::count(problem_, kBlockQueries); }
  ONNXFIT_DEVICE int group() const { return warp_ / kGroupWarps; }
  ONNXFIT_DEVICE int half() const { return kShape.halves == 2 ? group() : 0; }
  ONNXFIT_DEVICE uint32_t tile(int slot) const { return base_ + slot * kTileBytes; }
  ONNXFIT_DEVICE Barrier filled(int slot) const { return {base_ + kBarrierStart + slot * kBarrierBytes}; }
  ONNXFIT_DEVICE Barrier emptied(int slot) const { return filled(kSlots + slot); }

  ONNXFIT_DEVICE int advance() {
    const int slot = slot_;
    if (++slot_ == kSlots) slot_ = 0, lap_ ^= 1;
    return slot;
  }

  // Tiles come in the order of their use: K0, K1, V0, K2, V1, and so on.
  ONNXFIT_DEVICE void copy(const TensorMap& k, const TensorMap& v) {
    for (int64_t index = blockIdx.x; index < blocks(); index += gridDim.x) {
      const QueryBlock block(problem_, index, kBlockQueries);
      const Tiles tiles(mask_, block);
#pragma unroll 1
      for (int at = -1; at < tiles.count; ++at) {
        if (at + 1 < tiles.count) copy_tile(k, block, Tiles::first_key(tiles.entry(at + 1)));
        if (at >= 0) copy_tile(v, block, Tiles::first_key(tiles.entry(at)));
      }
    }
  }

  ONNXFIT_DEVICE void copy_tile(const TensorMap& map, const QueryBlock& block, int key) {
    emptied(slot_).wait(lap_ ^ 1);
    const int slot = advance();
    filled(slot).arrive_expecting(kTileBytes);
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_panel(map, {panel * kPanelColumns, key, block.kv_head, block.batch},
                 tile(slot) + panel * kPanelBytes, filled(slot));
    }
  }

  struct Taken {
    Descriptor operand;
    Barrier emptied;
  };

  ONNXFIT_DEVICE Taken take() {
    const Descriptor operand = Descriptor::of(tile(slot_) + half() * (kTileBytes / 2), kPanelBytes);
    filled(slot_).wait(lap_);
    return {operand, emptied(advance())};
  }

  // Warpgroups start their products in turn, which keeps them out of step with each other.
  ONNXFIT_DEVICE void await_turn() const {
    if (kTakesTurns) sync_named(kTurnBarrier + group(), 2 * kGroupThreads);
  }

  ONNXFIT_DEVICE void pass_turn() const {
    if (kTakesTurns) arrive_named(kTurnBarrier + (group() + 1) % kShape.groups, 2 * kGroupThreads);
  }

  ONNXFIT_DEVICE void compute(const QueryBlock& block) {
    WarpRows rows(problem_, mask_, block, (warp_ - half() * kGroupWarps) * kWarpRows);
    Queries queries;
    typename WarpRows::Scores scores;
    typename WarpRows::Weights weights;
    Output output = {};
    rows.load_queries(half() * kShape.columns, queries);
    const Descriptor shared_queries = share(queries);

    const Tiles tiles(mask_, block);
    const int count = Mask::kHasLists ? uniform(tiles.count) : tiles.count;
    int entry = tiles.entry(0);

    const Taken first_keys = take();
    start_scores(queries, shared_queries, first_keys.operand, scores);
    await_products<0>();
    finish_scores(first_keys, scores);
    for (int next = 1;; ++next) {
      rows.weigh(Mask::kHasLists ? uniform(entry) : tiles.entry(next - 1), scores, weights, output);
      pin(weights);
      pin(output);
      if (next >= count) break;
      entry = tiles.entry(next);
      const Taken keys = take();
      await_turn();
      start_scores(queries, shared_queries, keys.operand, scores);
      const Taken values = take();
      start_output(weights, values.operand, output);
      pass_turn();
      await_products<1>();
      finish_scores(keys, scores);
      finish_output(values, output);
    }
    const Taken last_values = take();
    start_output(weights, last_values.operand, output);
    finish_output(last_values, output);
    rows.store(half() * kShape.columns, output);
  }

  // Moves the first columns of the queries to shared memory, swizzled as the copy engine would.
  ONNXFIT_DEVICE Descriptor share(const Queries& queries) const {
    if constexpr (kShape.shared_columns == 0) return {};
    const int start = kQueryStart + group() * kQueryBytes;
    sync_named(kQueryBarrier + group(), kGroupThreads);
#pragma unroll
    for (int pair = 0; pair < kShape.shared_columns / 4; ++pair) {
      const int row = warp_ % kGroupWarps * kWarpRows + row_of_pair(pair);
      const int byte = column_of_pair(pair % 16) * sizeof(T) ^ lane() / 4 * 16;
      *reinterpret_cast<uint32_t*>(shared_ + start + pair / 16 * kQueryPanelBytes + row * kPanelRowBytes +
                                   byte) = queries[pair];
    }
    publish_shared_writes();
    sync_named(kQueryBarrier + group(), kGroupThreads);
    return Descriptor::of(base_ + start, kQueryPanelBytes);
  }

  template <int kColumn = 0>
  ONNXFIT_DEVICE static void start_scores(const Queries& queries, Descriptor shared_queries, Descriptor keys,
                                          float* scores) {
    constexpr int kPanel = kColumn / kPanelColumns;
    constexpr int kByte = kColumn % kPanelColumns * sizeof(T);
    if constexpr (kColumn == 0) begin_products();
    const uint64_t right = keys.at(kPanel * kPanelBytes + kByte);
    if constexpr (kColumn < kShape.shared_columns) {
      const uint64_t left = shared_queries.at(kPanel * kQueryPanelBytes + kByte);
      start_product<T, kShape.keys, kColumn != 0, false>(scores, left, right);
    } else {
      start_product<T, kShape.keys, kColumn != 0, false>(scores, queries + kColumn / 4, right);
    }
    if constexpr (kColumn + 16 < kDepth) {
      start_scores<kColumn + 16>(queries, shared_queries, keys, scores);
    } else {
      commit_products();
    }
  }

  ONNXFIT_DEVICE static void start_output(const uint32_t* weights, Descriptor values, Output& output) {
    constexpr int kFirst = kShape.columns < kWidestProduct ? kShape.columns : kWidestProduct;
    begin_products();
#pragma unroll
    for (int key = 0; key < kShape.keys; key += 16) {
      start_product<T, kFirst, true, true>(output, weights + key / 4, values.at(key * kPanelRowBytes));
      if constexpr (kShape.columns > kFirst) {
        start_product<T, kShape.columns - kFirst, true, true>(
            output + kFirst / 2, weights + key / 4,
            values.at(kFirst / kPanelColumns * kPanelBytes + key * kPanelRowBytes));
      }
    }
    commit_products();
  }

  ONNXFIT_DEVICE void finish_scores(const Taken& keys, typename WarpRows::Scores& scores) {
    pin(scores);
    keys.emptied.arrive_as_warp();
    if constexpr (kShape.halves == 2) {
      // A warp next writes where it has just read, so one barrier a tile is enough.
      const auto slot = [&] {
        return reinterpret_cast<float4*>(shared_ + kExchangeStart + exchange_ * kScoreBytes);
      };
      publish(scores, slot());
      sync_named(kExchangeBarrier + warp_ % kGroupWarps, 2 * kWarpSize);
      exchange_ ^= kGroupWarps;
      add_published(scores, slot());
    }
  }

  ONNXFIT_DEVICE static void finish_output(const Taken& values, Output& output) {
    await_products<0>();
    pin(output);
    values.emptied.arrive_as_warp();
  }

  const TensorProblem& problem_;
  const Mask& mask_;
  char* shared_;
  uint32_t base_;
  int warp_, exchange_;
  int slot_ = 0, lap_ = 0;
};

template <class T, int kIndex, class Mask>
ONNXFIT_DEVICE void run_hopper(const TensorProblem& problem, const Mask& mask, const TensorMap& k, const TensorMap& v) {
  extern __shared__ __align__(kSwizzleBytes) char swizzled_shared[];
  HopperKernel<T, kHopperShapes[kIndex], Mask>(problem, mask, swizzled_shared).run(k, v);
}

}  // namespace onnxfit::kernels::cuda
