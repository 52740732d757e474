#include "cost/arena.h"

#include <gtest/gtest.h>

namespace onnxfit {
namespace {

// The first takes a whole region, so the second adds one of the same size.
int64_t touched_by_a_second_trip(Arena arena) {
  const Arena::Address large = arena.take(43 << 20);
  const Arena::Address small = arena.take(1 << 20);
  arena.free(large);
  arena.free(small);
  arena.take(43 << 20);
  return arena.touched_bytes() >> 20;
}

TEST(Arena, OnAHostTheLaterOfTwoLikeRegionsIsTaken) {
  constexpr int64_t kTables = 4;
  EXPECT_EQ(touched_by_a_second_trip(Arena(/*grows_down=*/true)), 43 + 43 + kTables);
  EXPECT_EQ(touched_by_a_second_trip(Arena()), 43 + 1 + kTables);
}

}  // namespace
}  // namespace onnxfit
