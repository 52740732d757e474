// Attention with mma.sync, for compute capability 8.0 and later. A block has 64 queries, in registers, and
// one tile each of K and V; each tile is refilled while the other is in use. It needs at most 82 KiB.
#pragma once

#include "cuda/rows.cuh"

namespace onnxfit::kernels::cuda {

template <class T, AmpereShape kShape, class Mask>
class AmpereKernel {
 public:
  static constexpr int kRowWarps = kGroupWarps;
  static constexpr int kThreads = kShape.threads();
  static constexpr int kChunkBytes = 16;
  static constexpr int kChunkColumns = kChunkBytes / sizeof(T);
  static constexpr int kRowChunks = kShape.columns * kShape.halves / kChunkColumns;
  static constexpr int kRowBytes = kShape.row_bytes();
  static constexpr int kTileBytes = kShape.keys * kRowBytes;
  static constexpr int kScoreBytes = kShape.score_bytes();

  ONNXFIT_DEVICE static void run(const TensorProblem& problem, const Mask& mask, const QueryBlock& block, int split, char* shared) {
    const int warp = warp_index();
    const int first_column = kShape.halves == 2 ? warp / kRowWarps * kShape.columns : 0;
    const uint32_t keys = shared_address(shared);
    const uint32_t values = keys + kTileBytes;
    auto* const slots = reinterpret_cast<float4*>(shared + 2 * kTileBytes);
    constexpr int kSlotSize = kScoreBytes / sizeof(float4);

    const Tiles tiles(mask, block);
    const int share = ceil_div(tiles.count, problem.splits);
    const int end = min(tiles.count, (split + 1) * share);
    const auto start_keys = [&](int at) {
      if (at < end) start_copy(problem.k, problem.qk_size, block, Tiles::first_key(tiles.entry(at)), keys);
    };
    start_keys(split * share);
    WarpRows rows(problem, mask, block, warp % kRowWarps * kWarpRows);
    Queries queries;
    Output output = {};
    rows.load_queries(first_column, queries);
    for (int at = split * share; at < end; ++at) {
      const int entry = tiles.entry(at);
      finish_copy();
      start_copy(problem.v, problem.v_size, block, Tiles::first_key(entry), values);
      typename WarpRows::Scores scores = {};
      add_scores(queries, keys + first_column * sizeof(T), scores);
      if constexpr (kShape.halves == 2) publish(scores, slots + warp * kSlotSize);
      finish_copy();
      start_keys(at + 1);
      if constexpr (kShape.halves == 2) add_published(scores, slots + (warp ^ kRowWarps) * kSlotSize);
      typename WarpRows::Weights weights;
      rows.weigh(entry, scores, weights, output);
      add_output(weights, values + first_column * sizeof(T), output);
    }
    problem.splits > 1 ? rows.store_partial(split, first_column, output) : rows.store(first_column, output);
  }

 private:
  using WarpRows = Rows<T, kShape.keys, Mask>;
  using Tiles = KeyTiles<Mask, kShape.queries(), kShape.keys>;
  using Queries = uint32_t[kShape.columns / 4];
  using Output = float[kShape.columns / 2];

  // What lies outside the operand is filled with zeros.
  ONNXFIT_DEVICE static void start_copy(const Operand<const void>& operand, int size, const QueryBlock& block,
                                        int first_key, uint32_t tile) {
    const T* const start =
        static_cast<const T*>(operand.data) + operand.strides.offset(block.batch, block.kv_head, first_key);
#pragma unroll 2
    for (unsigned chunk = threadIdx.x; chunk < kShape.keys * kRowChunks; chunk += kThreads) {
      const int key = chunk / kRowChunks;
      const int column = chunk % kRowChunks * kChunkColumns;
      const bool inside = first_key + key < block.keys && column < size;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tile + key * kRowBytes + column * 2),
                   "l"(inside ? start + key * operand.strides.row + column : start),
                   "r"(inside ? kChunkBytes : 0)
                   : "memory");
    }
  }

  ONNXFIT_DEVICE static void finish_copy() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

  // d += a b, for 16 rows, a depth of 16 and 8 columns.
  ONNXFIT_DEVICE static void add_product(float* d, const uint32_t* a, const uint32_t* b) {
#define ONNXFIT_MMA(type)                                          \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (kIsHalf<T>) {
      ONNXFIT_MMA("f16");
    } else {
      ONNXFIT_MMA("bf16");
    }
#undef ONNXFIT_MMA
  }

  ONNXFIT_DEVICE static void add_scores(const Queries& queries, uint32_t tile, float* scores) {
    const uint32_t start = tile + (lane() % 8 + lane() / 16 * 8) * kRowBytes + lane() / 8 % 2 * kChunkBytes;
#pragma unroll
    for (int column = 0; column < kShape.columns; column += 16) {
#pragma unroll
      for (int key = 0; key < kShape.keys; key += 16) {
        uint32_t b[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(start + key * kRowBytes + column * 2)
                     : "memory");
        add_product(scores + key / 2, queries + column / 4, b);
        add_product(scores + key / 2 + 4, queries + column / 4, b + 2);
      }
    }
  }

  ONNXFIT_DEVICE static void add_output(const uint32_t* weights, uint32_t tile, Output& output) {
    const uint32_t start = tile + lane() % 16 * kRowBytes + lane() / 16 * kChunkBytes;
#pragma unroll
    for (int key = 0; key < kShape.keys; key += 16) {
#pragma unroll
      for (int column = 0; column < kShape.columns; column += 16) {
        uint32_t b[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(start + key * kRowBytes + column * 2)
                     : "memory");
        add_product(output + column / 2, weights + key / 4, b);
        add_product(output + column / 2 + 4, weights + key / 4, b + 2);
      }
    }
  }
};

template <class T, int kIndex, class Mask>
ONNXFIT_DEVICE void run_ampere(const TensorProblem& problem, const Mask& mask) {
  extern __shared__ __align__(16) char padded_shared[];
  for (int64_t index = blockIdx.x; index < QueryBlock::count(problem, kGroupRows); index += gridDim.x) {
    AmpereKernel<T, kAmpereShapes[kIndex], Mask>::run(problem, mask, QueryBlock(problem, index, kGroupRows), blockIdx.y, padded_shared);
  }
}

}  // namespace onnxfit::kernels::cuda
