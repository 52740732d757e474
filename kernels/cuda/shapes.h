// How the attention kernels divide their work, for the host that launches them and the code that they are.
#pragma once

#include "attention/problem.h"

namespace onnxfit::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpRows = 16;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kGroupRows = kGroupWarps * kWarpRows;

// On Hopper a tile is stored as panels of 64 columns, whose 128-byte rows are swizzled in runs of eight.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kBarrierBytes = 8;

// A problem for the tensor cores, whose Q, K and V are always 16 bits wide. If the element is fp32 they are
// fp16 copies, and the bias and Y are fp32.
struct TensorProblem : Problem {
  // For such copies: what each head of Q, K and V must be multiplied by.
  const float* q_units = nullptr;
  const float* k_units = nullptr;
  const float* v_units = nullptr;
  // With few queries, the keys are shared out among this many blocks. Each leaves a partial row for each query.
  int splits = 1;
  float* partials = nullptr;
};

// A partial row is its reference score, its sum of weights, the softmax's rate and a gap, then its output.
inline constexpr int kPartialHeader = 4;

struct HopperShape {
  int columns;             // Of Q, K and V, for each warpgroup.
  int keys;                // In a tile.
  int groups;              // Warpgroups that compute: 2 or 3.
  int slots;               // Tiles in the ring.
  int shared_columns = 0;  // Of Q, which are kept in shared memory for want of registers.
  int halves = 1;          // 2 if two warpgroups share their queries, and each takes half of the head.

  constexpr int threads() const { return (groups + 1) * kGroupThreads; }
  constexpr int queries() const { return groups / halves * kGroupRows; }
  constexpr int panels() const { return ceil_div(columns * halves, kPanelColumns); }
  constexpr int tile_bytes() const { return panels() * keys * kPanelRowBytes; }
  constexpr int score_bytes() const { return kWarpRows * keys * 4; }
  constexpr int query_bytes() const { return ceil_div(shared_columns, kPanelColumns) * kGroupRows * kPanelRowBytes; }
  constexpr int exchange_start() const { return slots * tile_bytes() + groups * query_bytes(); }
  constexpr int barrier_start() const { return exchange_start() + (halves == 2 ? groups * kGroupWarps * score_bytes() : 0); }
  constexpr int shared_bytes() const { return barrier_start() + 2 * slots * kBarrierBytes; }
};

struct AmpereShape {
  int columns;     // Of Q, K and V, for each warp.
  int keys;        // In a tile.
  int halves = 1;  // 2 if two warps share their queries, and each takes half of the head.

  constexpr int threads() const { return halves * kGroupThreads; }
  static constexpr int queries() { return kGroupRows; }
  // 16 bytes of padding put eight rows in eight different groups of banks.
  constexpr int row_bytes() const { return 2 * columns * halves + 16; }
  constexpr int score_bytes() const { return kWarpRows * keys * 4; }
  constexpr int shared_bytes() const { return 2 * keys * row_bytes() + (halves == 2 ? 2 * kGroupWarps * score_bytes() : 0); }
};

// By head size. The fastest that were measured, among those whose fragments fit in the registers.
inline constexpr int kShapes = 7;
inline constexpr HopperShape kHopperShapes[kShapes] = {
    {.columns = 40, .keys = 128, .groups = 3, .slots = 8},
    {.columns = 64, .keys = 128, .groups = 3, .slots = 8, .shared_columns = 64},
    {.columns = 80, .keys = 96, .groups = 3, .slots = 6, .shared_columns = 80},
    {.columns = 128, .keys = 64, .groups = 3, .slots = 8, .shared_columns = 128},
    {.columns = 160, .keys = 96, .groups = 2, .slots = 6},
    {.columns = 256, .keys = 64, .groups = 2, .slots = 5, .shared_columns = 256},
    {.columns = 256, .keys = 48, .groups = 2, .slots = 3, .shared_columns = 128, .halves = 2}};
inline constexpr AmpereShape kAmpereShapes[kShapes] = {{48, 64},  {64, 64},  {80, 64},    {128, 64},
                                                       {160, 32}, {256, 32}, {256, 32, 2}};

inline constexpr int kExactTile = 64;
inline constexpr int kExactThreads = 256;
inline constexpr int kListThreads = 768;

// Where the lists of the tiles that each block of queries needs are, as the start of a computed mask's arguments.
struct TileLists {
  int* entries = nullptr;
  int64_t batch_stride = 0, block_stride = 0;  // 0 where all are alike
};

}  // namespace onnxfit::kernels::cuda
