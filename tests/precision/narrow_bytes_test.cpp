#include "precision/narrow_bytes.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <random>

#include "io/file.h"
#include "support/error.h"

namespace onnxfit {
namespace {

Tensor floats(const std::vector<double>& values) {
  return Tensor::of_reals(DataType::kFloat, {std::ssize(values)}, values);
}

// Random floats of every size, each with the nearest tie of both formats and that tie's neighbours.
std::vector<double> hard_cases(DataType type) {
  std::mt19937 random(1);
  std::vector<double> values = {0.0, -0.0, INFINITY, -INFINITY, largest_finite(type), 0x1p-25, 0x1.8p-24};
  while (values.size() < 100'003) {
    const auto bits = static_cast<uint32_t>(random());
    for (const uint32_t tie : {(bits & ~0x1fffU) | 0x1000U, (bits & ~0xffffU) | 0x8000U}) {
      for (const uint32_t near : {bits, tie - 1, tie, tie + 1}) {
        if (const auto value = std::bit_cast<float>(near); std::abs(value) <= largest_finite(type))
          values.push_back(value);
      }
    }
  }
  return values;
}

TEST(NarrowBytes, RoundsToNearestEvenOnEveryInstructionSet) {
  for (const DataType type : {DataType::kFloat16, DataType::kBfloat16}) {
    const std::vector<double> values = hard_cases(type);
    const std::string expected = read_all(*Tensor::of_reals(type, {std::ssize(values)}, values).bytes);
    const Tensor converted = narrowed(floats(values), type, "w");
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_TRUE(read_all(*converted.bytes) == expected) << to_string(type) << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
    std::string part(140'001, '\0');
    converted.bytes->read(7, part);
    EXPECT_TRUE(part == expected.substr(7, part.size()));
  }
}

TEST(NarrowBytes, NamesAWeightThatOverflows) {
  const Tensor weight = floats({1, -1e5, INFINITY});
  EXPECT_THAT([&] { read_all(*narrowed(weight, DataType::kFloat16, "w").bytes); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("'w' holds 100000")));
}

}  // namespace
}  // namespace onnxfit
