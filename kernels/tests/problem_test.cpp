#include <gmock/gmock.h>

#include "tests/sample.h"

namespace onnxfit::kernels {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Shapes = std::vector<std::vector<int64_t>>;

Problem described(const Shapes& shapes) {
  std::vector<Input> inputs;
  for (const auto& shape : shapes) inputs.push_back({nullptr, shape});
  return describe({}, Element::kFloat16, shapes.size() == 4 ? Masking::kBoolean : Masking::kNone, inputs);
}

TEST(Problem, RefusalsNameBothValues) {
  const std::vector<std::pair<Shapes, std::string>> cases = {
      {{{1, 2, 3, 8}, {1, 2, 5, 8}}, "takes 3 inputs, but has 2"},
      {{{2, 3, 8}, {1, 2, 5, 8}, {1, 2, 5, 8}}, "Q has shape [2, 3, 8], but must have rank 4"},
      {{{2, 2, 3, 8}, {1, 2, 5, 8}, {1, 2, 5, 8}}, "batches of 2, 1 and 1"},
      {{{1, 2, 3, 8}, {1, 2, 5, 16}, {1, 2, 5, 8}}, "Q has head size 8, but K has 16"},
      {{{1, 2, 3, 8}, {1, 2, 5, 8}, {1, 1, 5, 8}}, "K has 2 heads, but V has 1"},
      {{{1, 2, 3, 8}, {1, 2, 5, 8}, {1, 2, 6, 8}}, "K has length 5, but V has 6"},
      {{{1, 3, 3, 8}, {1, 2, 5, 8}, {1, 2, 5, 8}}, "Q has 3 heads, which is not a multiple of K's 2"},
      {{{1, 2, 3, 12}, {1, 2, 5, 12}, {1, 2, 5, 8}}, "head size 12"},
      {{{1, 2, 3, 8}, {1, 2, 5, 8}, {1, 2, 5, 520}}, "head size 520"},
      {{{1, 2, 3, 8}, {1, 2, 5, 8}, {1, 2, 5, 8}, {1, 1, 5, 3}}, "[1, 1, 5, 3] does not broadcast"},
  };
  for (const auto& refusal : cases) {
    EXPECT_THAT([&] { described(refusal.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(refusal.second)));
  }
}

TEST(Problem, RefusesOtherPermutations) {
  const std::array<int64_t, 4> permutation = {0, 1, 3, 2};
  EXPECT_THAT([&] { Layout::from_permutation("k_perm", permutation); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("k_perm is [0, 1, 3, 2]")));
}

TEST(Problem, StridesPassThirtyTwoBits) {
  const int64_t length = int64_t{1} << 24;
  const std::vector<int64_t> shape = {2, 4, length, 512};
  const Problem problem = described({shape, shape, shape, {2, 1, length, length}});
  EXPECT_EQ(problem.q.strides.offset(1, 1, 1), (int64_t{5} << 33) + 512);
  EXPECT_EQ(problem.mask.strides.offset(1, 3, 1), (int64_t{1} << 48) + length);
}

}  // namespace
}  // namespace onnxfit::kernels
