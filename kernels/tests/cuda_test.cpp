#include <gmock/gmock.h>

#include "tests/device.h"

namespace onnxfit::kernels {
namespace {

using cuda::Path;

void attend(const Problem& problem, const cuda::Options& options) {
  const DeviceBytes scratch(cuda::scratch_bytes(problem, options));
  cuda::attend(problem, options, scratch.data(), nullptr);
  cuda::check(cudaDeviceSynchronize(), "run");
}

struct Variant {
  const char* name;
  cuda::Options options;

  Backend backend() const {
    const auto run = [options = options](const Sample& sample) {
      const DeviceSample device(sample);
      attend(sample.problem(device.inputs, device.output.data()), options);
      return device.output.read();
    };
    const auto why_not_hopper = [] {
      return std::string(cuda::compute_capability() == 90 ? "" : "needs a Hopper card");
    };
    return {name, run, options.path == Path::kHopper ? +why_not_hopper : why_no_card, options.allow_tf32};
  }

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) { return out << variant.name; }
};

constexpr Variant kHopper = {"Hopper", {.path = Path::kHopper}};
constexpr Variant kAmpere = {"Ampere", {.path = Path::kAmpere}};
constexpr Variant kSplit = {"Split", {.may_split = true}};
constexpr Variant kExact = {"WithoutTf32", {.allow_tf32 = false}};

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance,
                         testing::Values(kHopper.backend(), kAmpere.backend(), kSplit.backend(), kExact.backend()),
                         testing::PrintToStringParamName());

class Card : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    if (const std::string reason = GetParam().backend().why_unavailable(); !reason.empty())
      GTEST_SKIP() << reason;
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, Card, testing::Values(kHopper, kAmpere, kExact),
                         testing::PrintToStringParamName());

// Every batch but the last holds one sample, and the last, which lies past 2^31 elements, another.
TEST_P(Card, OperandsPassTwoToTheThirtyOne) {
  const Element element = GetParam().options.allow_tf32 ? Element::kFloat16 : Element::kFloat32;
  const Spec spec = {.element = element, .queries = 200, .keys = 200, .qk_size = 64, .v_size = 64};
  const Sample first(spec, 1);
  const Sample last(spec, 2);
  const size_t step = first.output_bytes();
  const size_t batch = (size_t{1} << 31) / first.q.values.size() + 2;
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "measure memory");
  if (free < 6 * batch * step) GTEST_SKIP() << "needs " << 6 * batch * step << " bytes on the card";

  const DeviceSample head(first);
  const DeviceSample tail(last);
  std::vector<DeviceBytes> buffers;
  std::vector<const void*> inputs;
  for (size_t i = 0; i < head.inputs.size(); ++i) {
    char* const data = buffers.emplace_back(batch * step).data();
    const auto copy = [&](size_t to, const void* from, size_t count) {
      cuda::check(cudaMemcpy(data + to * step, from, count * step, cudaMemcpyDefault), "copy");
    };
    copy(0, head.inputs[i], 1);
    for (size_t done = 1; done < batch; done *= 2) copy(done, data, std::min(done, batch - done));
    copy(batch - 1, tail.inputs[i], 1);
    inputs.push_back(data);
  }
  const DeviceBytes output(batch * step);
  Problem problem = first.problem(inputs, output.data());
  problem.batch = static_cast<int64_t>(batch);
  attend(problem, GetParam().options);
  for (const size_t index : {size_t{0}, batch / 2, batch - 2, batch - 1}) {
    const Sample& sample = index == batch - 1 ? last : first;
    EXPECT_EQ(first_mismatch(sample, sample.decode_output(output.read(index * step, step)), false), "")
        << index;
  }
}

TEST_P(Card, LongRowsAreCorrectAndRepeatable) {
  const Backend backend = GetParam().backend();
  for (const int64_t size : {40, 64, 128, 512}) {
    const Sample sample(
        {.heads = 1, .kv_heads = 1, .queries = 200, .keys = 3000, .qk_size = size, .v_size = size});
    backend.expect_correct(sample);
    EXPECT_TRUE(backend.run(sample) == backend.run(sample)) << sample.summary();
  }
}

TEST_P(Card, RefusesMisalignedOperands) {
  const Sample sample({});
  const DeviceSample device(sample);
  EXPECT_THAT([&] { attend(sample.problem(device.inputs, device.output.data() + 4), GetParam().options); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("aligned to 16 bytes")));
}

TEST(Cuda, WithoutACardSaysWhatIsNeeded) {
  if (why_no_card().empty()) GTEST_SKIP() << "needs a machine without a usable card";
  const Problem problem = Sample({}).problem({nullptr, nullptr, nullptr}, nullptr);
  EXPECT_THAT([&] { cuda::attend(problem, {}, nullptr, nullptr); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("compute capability 8.0")));
}

TEST(Cuda, ScratchIsLinearInTheLength) {
  const std::array<int64_t, 4> shape = {1, 1, 1 << 20, 64};
  EXPECT_LE(cuda::scratch_bytes(sizes_of({}, shape, shape, shape)), 3 * shape[2] * shape[3] * 2 + 1024);
}

}  // namespace
}  // namespace onnxfit::kernels
