// Formulas against plain integer arithmetic, and their bounds against every point of a small box.
#include <gtest/gtest.h>

#include <random>

#include "sym/ranges.h"

namespace onnxfit {
namespace {

const Expr kA = Expr::symbol("a", 1);
const Expr kB = Expr::symbol("b", 0);

struct Formula {
  Expr expr;
  std::function<int64_t(int64_t, int64_t)> plain;
};

Formula random_formula(std::mt19937& random, int depth) {
  const auto pick = [&](int count) { return static_cast<int64_t>(random() % count); };
  const int64_t number = pick(9) - 3;
  if (depth == 0) {
    const std::vector<Formula> leaves = {{kA, [](int64_t a, int64_t) { return a; }},
                                         {kB, [](int64_t, int64_t b) { return b; }},
                                         {number, [=](int64_t, int64_t) { return number; }}};
    return leaves[pick(3)];
  }
  const Formula x = random_formula(random, depth - 1);
  const Formula y = random_formula(random, static_cast<int>(pick(depth)));
  const auto both = [&](Expr expr, auto op) {
    return Formula{expr, [=](int64_t a, int64_t b) -> int64_t { return op(x.plain(a, b), y.plain(a, b)); }};
  };
  switch (pick(7)) {
    case 0:
      return both(x.expr + y.expr, std::plus());
    case 1:
      return both(x.expr - y.expr, std::minus());
    case 2:
      return both(x.expr * y.expr, std::multiplies());
    case 3:
      return both(minimum(x.expr, y.expr), [](int64_t p, int64_t q) { return std::min(p, q); });
    case 4:
      return both(maximum(x.expr, y.expr), [](int64_t p, int64_t q) { return std::max(p, q); });
    case 5:
      return both(floor_div(x.expr, number + 4),
                  [=](int64_t p, int64_t) { return floor_div(p, number + 4); });
    default:
      return both(floor_div(x.expr, maximum(y.expr, 1)),
                  [](int64_t p, int64_t q) { return floor_div(p, std::max<int64_t>(q, 1)); });
  }
}

TEST(Formulas, AgreeWithArithmeticAndStayWithinTheirBounds) {
  Ranges ranges;
  ranges.set(kA, {2, 9});
  ranges.set(kB, {0, 6});
  for (unsigned seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const Formula formula = random_formula(random, 4);
    const Interval bounds = ranges.bounds(formula.expr);
    for (int64_t a = 2; a <= 9; ++a) {
      for (int64_t b = 0; b <= 6; ++b) {
        Point point;
        point.set(kA, a);
        point.set(kB, b);
        const int64_t value = formula.plain(a, b);
        ASSERT_EQ(point(formula.expr), value) << formula.expr.str();
        ASSERT_TRUE(bounds.low <= value && value <= bounds.high) << formula.expr.str();
      }
    }
  }
}

TEST(Formulas, EqualOnesAreTheSame) {
  EXPECT_EQ((kA + 1) * (kA - 1), kA * kA - 1);
  EXPECT_EQ(floor_div(floor_div(kA, 2), 4), floor_div(kA, 8));
  EXPECT_EQ(exact_div(6 * kA * kB + 3 * kA, 2 * kB + 1), 3 * kA);
  EXPECT_EQ(exact_div(kA, 2), std::nullopt);
}

TEST(Formulas, TheLargestIsNotAlwaysAtTheMax) {
  Ranges ranges;
  ranges.set(kA, {1, 64});
  ranges.set(kB, {0, 64});
  EXPECT_EQ(ranges.upper(kA - kB), 64);
  EXPECT_EQ(ranges.upper(floor_mod(kA, 16)), 15);
}

TEST(Formulas, ATileThatShrinksAsASizeGrowsIsBoundedWithThatSize) {
  const Expr trip = Expr::symbol("trip", 0);
  Ranges ranges;
  ranges.set(kA, {1, 2048});
  ranges.set(kB, {0, 2112});
  ranges.set(trip, {0, 4});
  const Expr step = floor_div(4096, kA);
  EXPECT_EQ(ranges.upper(maximum(minimum(9 - step * trip, step), 1) * kA * (kA + kB)), 4096 * 4160);
}

TEST(Formulas, OverflowIsAnError) { EXPECT_THROW(Expr(kUnbounded / 2) * kA * 4, OverflowError); }

}  // namespace
}  // namespace onnxfit
