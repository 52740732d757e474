#include "tests/conformance.h"

#include <cmath>
#include <cstdlib>
#include <limits>

namespace onnxfit::kernels {
namespace {

// Small whole numbers, whose products are exact in every kernel.
void make_scores_exact(Sample& sample) {
  for (Array* array : {&sample.q, &sample.k}) {
    for (double& value : array->values) value = std::round(value);
  }
  sample.exact_scores = true;
}

TEST_P(Conformance, RandomShapes) {
  const char* const count = std::getenv("ONNXFIT_KERNEL_SAMPLES");
  std::mt19937 generator(1);
  for (int left = count != nullptr ? std::stoi(count) : 25; left > 0; --left) {
    GetParam().expect_correct(Sample::random(generator));
  }
}

TEST_P(Conformance, EveryKernelWidth) {
  int turn = 0;
  for (const int64_t size : {8, 40, 48, 64, 80, 128, 160, 256, 264, 512}) {
    for (const Element element : {kElements.at(turn++ % 2), Element::kBFloat16}) {
      GetParam().expect_correct(Sample(
          {.element = element, .heads = 1, .kv_heads = 1, .queries = 70, .qk_size = size, .v_size = size}));
    }
  }
}

TEST_P(Conformance, LengthsAroundTheTiles) {
  for (const int64_t length : {1, 31, 32, 33, 64, 65, 127, 128, 129, 192, 193, 289, 385}) {
    Spec spec = {.element = Element::kFloat16, .heads = 1, .kv_heads = 1, .queries = length, .keys = length};
    GetParam().expect_correct(Sample(spec));
    spec.attributes.causal = true;
    GetParam().expect_correct(Sample(spec));
  }
}

TEST_P(Conformance, MoreBlocksThanProcessors) {
  GetParam().expect_correct(Sample(
      {.batch = 70, .heads = 4, .kv_heads = 1, .queries = 65, .keys = 130, .qk_size = 8, .v_size = 8}));
}

TEST_P(Conformance, FewQueriesAndManyKeys) {
  int turn = 0;
  for (const Element element : kElements) {
    for (const Masking masking : kMaskings) {
      const int64_t size = std::array{64, 128, 264}.at(turn++ % 3);
      GetParam().expect_correct(Sample({.element = element, .masking = masking, .kv_heads = 1, .queries = turn, .keys = 1301, .qk_size = size, .v_size = size}));
    }
  }
}

TEST_P(Conformance, NoQueriesOrNoKeys) {
  GetParam().expect_correct(Sample({.queries = 0}));
  GetParam().expect_correct(Sample({.keys = 0}));
}

TEST_P(Conformance, FullyMaskedRowsAreZeroAndLateKeysCount) {
  for (const Element element : kElements) {
    for (const Masking masking : {Masking::kBoolean, Masking::kAdditive}) {
      Sample sample({.element = element, .masking = masking});
      sample.mask.fill([&](const Index& at) {
        const bool visible = at[2] % 3 != 0 && at[3] >= 2 * at[2];
        return masking == Masking::kBoolean ? static_cast<double>(visible) : std::log(visible ? 1 : 0);
      });
      GetParam().expect_correct(sample);
    }
  }
}

// Exporters write masks this way. Where a whole row has it, the row is an average, not zero.
TEST_P(Conformance, TheLowestFiniteBiasIsANumber) {
  const std::array<double, 3> lowest = {std::numeric_limits<float>::lowest(), -65504, -0x1.fep127};
  for (size_t i = 0; i < kElements.size(); ++i) {
    Sample sample({.element = kElements.at(i), .masking = Masking::kAdditive});
    make_scores_exact(sample);
    sample.mask.fill(
        [&](const Index& at) { return at[2] % 3 != 0 && at[3] >= 2 * at[2] ? 0 : lowest.at(i); });
    GetParam().expect_correct(sample);
  }
}

TEST_P(Conformance, ExtremeAndOddScales) {
  for (const Element element : kElements) {
    for (const float scale : {0.0F, -0.5F, 0x1p-60F, 8.0F, 0x1p12F, 0x1p40F, -0x1p100F}) {
      Sample sample(
          {.element = element, .heads = 1, .kv_heads = 1, .queries = 70, .attributes = {.scale = scale}});
      make_scores_exact(sample);
      GetParam().expect_correct(sample);
    }
  }
}

// Each tile of keys outweighs all before it, by a little or by more than fp32's range; or the reverse.
TEST_P(Conformance, ScoresThatKeepRisingOrFalling) {
  for (const Element element : kElements) {
    Sample sample(
        {.element = element, .heads = 1, .kv_heads = 1, .keys = 1000, .attributes = {.scale = 0x1p-6F}});
    sample.q.fill([](const Index& at) { return at[3] == 0 ? static_cast<double>(at[2] - 30) : 0; });
    sample.k.fill([](const Index& at) { return static_cast<double>(at[2]); });
    sample.exact_scores = true;
    GetParam().expect_correct(sample);
  }
}

TEST_P(Conformance, NotANumberReachesExactlyTheRowsThatDependOnIt) {
  for (const Element element : kElements) {
    for (const int64_t key : {5, 257, 262}) {
      Sample sample({.element = element});
      sample.k.values[key * sample.qk_size] = NAN;
      sample.q.values.back() = NAN;
      GetParam().expect_correct(sample);
    }
  }
}

TEST_P(Conformance, Float32KeepsItsRange) {
  for (const double magnitude : {1e-30, 1e-7, 1e7, 1e30}) {
    Sample sample({});
    for (double& value : sample.q.values) value *= magnitude;
    for (double& value : sample.k.values) value /= magnitude;
    for (double& value : sample.v.values) value *= magnitude;
    GetParam().expect_correct(sample);
  }
}

// As in a cache whose unused part was never written.
TEST_P(Conformance, HugeValuesBehindAMaskDoNoHarm) {
  Sample sample({.masking = Masking::kBoolean});
  sample.mask.fill([](const Index& at) { return at[3] != 0 ? 1 : 0; });
  sample.k.values[0] = 1e13;
  sample.v.values[0] = 1e13;
  GetParam().expect_correct(sample);
}

}  // namespace
}  // namespace onnxfit::kernels
