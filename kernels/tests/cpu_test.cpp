#include <hwy/targets.h>

#include "cpu/attention.h"
#include "tests/conformance.h"

namespace onnxfit::kernels {
namespace {

Bytes run_on_cpu(const Sample& sample) {
  const std::vector<Bytes> inputs = sample.inputs();
  std::vector<const void*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) pointers[i] = inputs[i].data();
  Bytes output(sample.output_bytes(), kPoison);
  cpu::attend(sample.problem(pointers, output.data()), [](int64_t count, const auto& task) {
    for (int64_t index = count; index-- > 0;) task(index);
  });
  return output;
}

std::vector<Backend> instruction_sets() {
  std::vector<Backend> backends;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    backends.push_back({hwy::TargetName(target), [target](const Sample& sample) {
                          hwy::SetSupportedTargetsForTest(target);
                          Bytes output = run_on_cpu(sample);
                          hwy::SetSupportedTargetsForTest(0);
                          return output;
                        }});
  }
  return backends;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(instruction_sets()),
                         testing::PrintToStringParamName());

TEST(Reference, NoticesOneKeyTooFew) {
  for (const Element element : kElements) {
    Sample sample({.element = element, .masking = Masking::kBoolean});
    const Array output = sample.decode_output(run_on_cpu(sample));
    ASSERT_EQ(first_mismatch(sample, output, true), "");
    sample.mask.fill([mask = sample.mask, &sample](const Index& at) {
      return at[3] == 7 ? 1 : mask.values[(at[1] * sample.queries + at[2]) * sample.keys + at[3]];
    });
    EXPECT_NE(first_mismatch(sample, output, true), "");
  }
}

TEST(Reference, NoticesAScaleThatIsOffByATenth) {
  for (const Element element : kElements) {
    Sample sample({.element = element});
    const Array output = sample.decode_output(run_on_cpu(sample));
    sample.attributes.scale *= 1.1F;
    EXPECT_NE(first_mismatch(sample, output, true), "");
  }
}

}  // namespace
}  // namespace onnxfit::kernels
