// Attention with mma.sync, for compute capability 8.0 and later. A block has 64 queries, in registers, and
// one tile each of K and V; each tile is refilled while the other is in use. It needs at most 82 KiB.
#pragma once

#include <algorithm>

#include "cuda/rows.cuh"

namespace onnxfit::kernels::cuda {

struct AmpereShape {
  int columns;     // Of Q, K and V, for each warp.
  int keys;        // In a tile.
  int halves = 1;  // 2 if two warps share their queries, and each takes half of the head.
};

template <class T, AmpereShape kShape>
class AmpereKernel {
 public:
  static constexpr int kRowWarps = 4;
  static constexpr int kWarps = kRowWarps * kShape.halves;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kBlockQueries = kRowWarps * kWarpRows;
  static constexpr int kChunkBytes = 16;
  static constexpr int kChunkColumns = kChunkBytes / sizeof(T);
  static constexpr int kRowChunks = kShape.columns * kShape.halves / kChunkColumns;
  // One chunk of padding puts eight rows in eight different groups of banks.
  static constexpr int kRowBytes = (kRowChunks + 1) * kChunkBytes;
  static constexpr int kTileBytes = kShape.keys * kRowBytes;
  static constexpr int kScoreBytes = kWarpRows * kShape.keys * sizeof(float);
  static constexpr int kSharedBytes = 2 * kTileBytes + (kShape.halves == 2 ? kWarps * kScoreBytes : 0);

  ONNXFIT_DEVICE static void run(const TensorProblem& problem, const QueryBlock& block, char* shared) {
    const int warp = warp_index();
    const int first_column = kShape.halves == 2 ? warp / kRowWarps * kShape.columns : 0;
    const uint32_t keys = shared_address(shared);
    const uint32_t values = keys + kTileBytes;
    auto* const slots = reinterpret_cast<float4*>(shared + 2 * kTileBytes);
    constexpr int kSlotSize = kScoreBytes / sizeof(float4);

    start_copy(problem.k, problem.qk_size, block, 0, keys);
    WarpRows rows(problem, block, warp % kRowWarps * kWarpRows);
    Queries queries;
    Output output = {};
    rows.load_queries(first_column, queries);
    for (int key = 0; key < block.keys; key += kShape.keys) {
      finish_copy();
      start_copy(problem.v, problem.v_size, block, key, values);
      typename WarpRows::Scores scores = {};
      add_scores(queries, keys + first_column * sizeof(T), scores);
      if constexpr (kShape.halves == 2) publish(scores, slots + warp * kSlotSize);
      finish_copy();
      if (key + kShape.keys < block.keys)
        start_copy(problem.k, problem.qk_size, block, key + kShape.keys, keys);
      if constexpr (kShape.halves == 2) add_published(scores, slots + (warp ^ kRowWarps) * kSlotSize);
      typename WarpRows::Weights weights;
      rows.weigh(key, scores, weights, output);
      add_output(weights, values + first_column * sizeof(T), output);
    }
    rows.store(first_column, output);
  }

 private:
  using WarpRows = Rows<T, kShape.keys>;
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

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads)
    ampere_attention(const __grid_constant__ TensorProblem problem) {
  extern __shared__ __align__(16) char padded_shared[];
  const int64_t blocks = QueryBlock::count(problem, Kernel::kBlockQueries);
  for (int64_t index = blockIdx.x; index < blocks; index += gridDim.x) {
    Kernel::run(problem, QueryBlock(problem, index, Kernel::kBlockQueries), padded_shared);
  }
}

template <class T, AmpereShape kShape>
void launch_ampere(const TensorProblem& problem, cudaStream_t stream) {
  using Kernel = AmpereKernel<T, kShape>;
  check(cudaFuncSetAttribute(ampere_attention<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Kernel::kSharedBytes),
        "reserve shared memory");
  const int64_t blocks = std::min(kMaxBlocks, QueryBlock::count(problem, Kernel::kBlockQueries));
  ampere_attention<Kernel><<<blocks, Kernel::kThreads, Kernel::kSharedBytes, stream>>>(problem);
}

}  // namespace onnxfit::kernels::cuda
