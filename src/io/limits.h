// What a file may hold. Each is far above any real model, and refusing beyond it bounds time and memory.
#pragma once

#include <cstdint>

namespace onnxfit {

inline constexpr int64_t kMaxNodes = 1'000'000;  // in all graphs, with local functions inlined
inline constexpr int kMaxNesting = 24;           // of subgraphs, and of calls to local functions
inline constexpr int kMaxRank = 32;
inline constexpr int64_t kMaxSparseElements = int64_t{1} << 32;

// Protobuf's limit, for a file with its weights inside.
inline constexpr int64_t kMaxMessageBytes = (int64_t{1} << 31) - 1;

// Smaller tensors stay in the model's file: runtimes read shapes and axes from there alone.
inline constexpr int64_t kMinWeightBytes = 1024;

}  // namespace onnxfit
