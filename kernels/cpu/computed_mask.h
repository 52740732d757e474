// A mask that attention on the host evaluates one tile at a time.
#pragma once

#include "cpu/interpreter.h"

namespace onnxfit::kernels::cpu {

class ComputedMask {
 public:
  static constexpr int64_t kQueries = 48;
  static constexpr int64_t kKeys = 64;

  enum class Tile : uint8_t { kSkipped, kPlain, kMasked };

  // If all heads have the same mask, this sorts its tiles once for them all.
  ComputedMask(const Call& call, const Problem& problem, const ParallelFor& parallel_for);

  Tile tile(int64_t batch, int64_t query, int64_t key) const;
  // One for each thread.
  Interpreter interpreter() const;
  // The scores lie key after key, `stride` apart. `corner` is their batch, head, first query and first key.
  void apply(Interpreter& interpreter, const std::array<int64_t, 4>& corner, int64_t queries, int64_t keys, float* scores, int64_t stride) const;

 private:
  void sort_tiles(int64_t batch, int64_t query, Tile* tiles) const;

  const Call& call_;
  const program::Attention& job_;
  const Problem& problem_;
  int64_t batches_, blocks_, across_;  // of the table; 1 where all are alike
  std::vector<Tile> tiles_;
};

}  // namespace onnxfit::kernels::cpu
