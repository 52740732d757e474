// Plays TensorRT's part: loads the plugin library, and makes the calls that its builder and runtime make.
#include <NvInferRuntime.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "tests/device.h"

namespace onnxfit::kernels {
namespace {

using namespace nvinfer1;
using Owned = std::unique_ptr<IPluginV3>;

struct Log final : ILogger {
  std::string text;
  void log(Severity /*severity*/, const char* message) noexcept override { text += message; }
};

struct Finder final : ILoggerFinder {
  Log log;
  ILogger* findLogger() override { return &log; }
};

Finder finder;

IPluginCreatorV3One& creator_for(Masking masking) {
  static void* const kLibrary = dlopen(beside_tests("libonnxfit_tensorrt.so").c_str(), RTLD_NOW);
  if (kLibrary == nullptr) throw std::runtime_error(dlerror());
  reinterpret_cast<void (*)(ILoggerFinder*)>(dlsym(kLibrary, "setLoggerFinder"))(&finder);
  int32_t count = 0;
  const auto* creators =
      reinterpret_cast<IPluginCreatorInterface* const* (*)(int32_t&)>(dlsym(kLibrary, "getCreators"))(count);
  for (IPluginCreatorInterface* interface : std::span(creators, count)) {
    auto& creator = static_cast<IPluginCreatorV3One&>(*interface);
    if (std::string_view(creator.getPluginName()) == operator_name(masking)) return creator;
  }
  throw std::runtime_error("no creator has this name");
}

// A copy of fields, as the parser or an engine file holds them.
class Stored {
 public:
  explicit Stored(const Attributes& attributes) {
    const int64_t causal = attributes.causal ? 1 : 0;
    add({"scale", &attributes.scale, PluginFieldType::kFLOAT32, 1});
    add({"causal", &causal, PluginFieldType::kINT64, 1});
    for (const auto& [name, layout] : {std::pair{"q_perm", attributes.q},
                                       {"k_perm", attributes.k},
                                       {"v_perm", attributes.v},
                                       {"y_perm", attributes.y}}) {
      const std::array<int32_t, 4> permutation = {0, layout.heads, layout.length, 3};
      add({name, permutation.data(), PluginFieldType::kINT32, 4});
    }
  }

  explicit Stored(const PluginFieldCollection& fields) {
    for (const PluginField& field : std::span(fields.fields, fields.nbFields)) add(field);
  }

  Stored& without_tf32() {
    const int32_t off = 0;
    add({"use_tf32", &off, PluginFieldType::kINT32, 1});
    return *this;
  }

  bool has(std::string_view name) const {
    return std::ranges::any_of(fields_, [&](const PluginField& field) { return field.name == name; });
  }

  Owned create(Masking masking, TensorRTPhase phase, int32_t left_out = 0) const {
    PluginFieldCollection collection{};
    collection.nbFields = static_cast<int32_t>(fields_.size()) - left_out;
    collection.fields = fields_.data();
    return Owned(creator_for(masking).createPlugin("attention", &collection, phase));
  }

 private:
  void add(PluginField field) {
    const auto* const data = static_cast<const std::byte*>(field.data);
    const size_t width = field.type == PluginFieldType::kINT64 ? 8 : 4;
    field.data = data_.emplace_back(data, data + field.length * width).data();
    fields_.push_back(field);
  }

  std::vector<Bytes> data_;
  std::vector<PluginField> fields_;
};

IPluginV3OneBuild& building(const Owned& plugin) {
  return *static_cast<IPluginV3OneBuild*>(plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
}

IPluginV3OneRuntime& running(const Owned& plugin) {
  return *static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

// The inputs, then the output.
std::vector<DynamicPluginTensorDesc> tensors_of(const Sample& sample) {
  constexpr std::array kTypes = {DataType::kFLOAT, DataType::kHALF, DataType::kBF16};
  std::vector<Index> shapes = sample.input_shapes();
  shapes.push_back(sample.output_shape());
  std::vector<DynamicPluginTensorDesc> tensors;
  for (const Index& shape : shapes) {
    const Dims dims = {4, {shape[0], shape[1], shape[2], shape[3]}};
    tensors.push_back(
        {{dims, kTypes.at(static_cast<size_t>(sample.element)), TensorFormat::kLINEAR, 1}, dims, dims, dims});
  }
  if (sample.masking == Masking::kBoolean) tensors[3].desc.type = DataType::kBOOL;
  return tensors;
}

std::vector<PluginTensorDesc> descriptions_of(const Sample& sample) {
  std::vector<PluginTensorDesc> descriptions;
  for (const DynamicPluginTensorDesc& tensor : tensors_of(sample)) descriptions.push_back(tensor.desc);
  return descriptions;
}

struct Engine {
  Stored fields;
  size_t workspace;
};

Engine build(const Sample& sample, const Stored& node) {
  const Owned plugin(node.create(sample.masking, TensorRTPhase::kBUILD)->clone());
  const std::vector<DynamicPluginTensorDesc> tensors = tensors_of(sample);
  const int32_t count = input_count(sample.masking);
  for (int32_t position = 0; position <= count; ++position) {
    EXPECT_TRUE(building(plugin).supportsFormatCombination(position, tensors.data(), count, 1));
  }
  EXPECT_EQ(building(plugin).configurePlugin(tensors.data(), count, &tensors.back(), 1), 0);
  return {Stored(*running(plugin).getFieldsToSerialize()),
          building(plugin).getWorkspaceSize(tensors.data(), count, &tensors.back(), 1)};
}

Engine build(const Sample& sample) { return build(sample, Stored(sample.attributes)); }

Bytes run(const Sample& sample, const Engine& engine) {
  const Owned plugin(
      running(engine.fields.create(sample.masking, TensorRTPhase::kRUNTIME)).attachToContext(nullptr));
  const std::vector<PluginTensorDesc> tensors = descriptions_of(sample);
  const DeviceSample device(sample);
  const DeviceBytes workspace(engine.workspace);
  void* const output = device.output.data();
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreate(&stream), "create a stream");
  EXPECT_EQ(running(plugin).onShapeChange(tensors.data(), input_count(sample.masking), &tensors.back(), 1),
            0);
  EXPECT_EQ(running(plugin).enqueue(tensors.data(), &tensors.back(), device.inputs.data(), &output,
                                    workspace.data(), stream),
            0)
      << finder.log.text;
  Bytes result = device.output.read();
  cuda::check(cudaStreamDestroy(stream), "destroy a stream");
  return result;
}

template <class Body>
auto with_override(const char* value, const Body& body) {
  setenv("NVIDIA_TF32_OVERRIDE", value, 1);
  auto result = body();
  unsetenv("NVIDIA_TF32_OVERRIDE");
  return result;
}

Bytes build_and_run(const Sample& sample) { return run(sample, build(sample)); }

Bytes build_with_field(const Sample& sample) {
  return run(sample, build(sample, Stored(sample.attributes).without_tf32()));
}

INSTANTIATE_TEST_SUITE_P(TensorRt, Conformance,
                         testing::Values(Backend{"Plugin", build_and_run, why_no_card, true},
                                         Backend{"WithoutTf32", build_with_field, why_no_card, false}),
                         testing::PrintToStringParamName());

TEST(TensorRt, AnEngineRemembersThatTf32WasOff) {
  const Sample sample({});
  EXPECT_FALSE(build(sample).fields.has("use_tf32"));
  EXPECT_FALSE(with_override("1", [&] { return build(sample); }).fields.has("use_tf32"));
  EXPECT_TRUE(with_override("0", [&] { return build(sample); }).fields.has("use_tf32"));
  EXPECT_TRUE(build(sample, Stored(sample.attributes).without_tf32()).fields.has("use_tf32"));
}

TEST(TensorRt, TheOverrideTurnsTf32OffInTheBuildOrInTheRun) {
  if (const std::string reason = why_no_card(); !reason.empty()) GTEST_SKIP() << reason;
  const Sample sample({});
  const auto mismatch = [&](const Bytes& y) {
    return first_mismatch(sample, sample.decode_output(y), false);
  };
  const Engine engine = build(sample);
  EXPECT_NE(mismatch(run(sample, engine)), "");
  EXPECT_EQ(mismatch(with_override("0", [&] { return run(sample, engine); })), "");
  EXPECT_EQ(mismatch(run(sample, with_override("0", [&] { return build(sample); }))), "");
}

TEST(TensorRt, CreatorsAndPluginsAgreeWithTheNode) {
  for (const Masking masking : kMaskings) {
    IPluginCreatorV3One& creator = creator_for(masking);
    EXPECT_STREQ(creator.getPluginVersion(), "1");
    EXPECT_STREQ(creator.getPluginNamespace(), "");
    EXPECT_EQ(creator.getFieldNames()->nbFields, 6);
    const Owned plugin = build(Sample({.masking = masking})).fields.create(masking, TensorRTPhase::kRUNTIME);
    const auto* core =
        static_cast<IPluginV3OneCore*>(plugin->getCapabilityInterface(PluginCapabilityType::kCORE));
    EXPECT_STREQ(core->getPluginName(), creator.getPluginName());
    EXPECT_STREQ(core->getPluginVersion(), "1");
  }
}

TEST(TensorRt, OutputFollowsTheLayouts) {
  struct Size final : IDimensionExpr {};
  struct Builder final : IExprBuilder {};
  const std::array<Size, 5> sizes{};
  const auto& [batch, heads, queries, v_size, other] = sizes;
  const std::array<DimsExprs, 3> inputs = {{{4, {&batch, &heads, &queries, &other}},
                                            {4, {&other, &other, &other, &other}},
                                            {4, {&other, &other, &other, &v_size}}}};
  const Owned plugin = Stored(Attributes{.y = kLengthFirst}).create(Masking::kNone, TensorRTPhase::kBUILD);
  Builder builder;
  DimsExprs output{};
  ASSERT_EQ(building(plugin).getOutputShapes(inputs.data(), 3, nullptr, 0, &output, 1, builder), 0);
  EXPECT_THAT(std::vector(output.d, output.d + output.nbDims),
              testing::ElementsAre(&batch, &queries, &heads, &v_size));
  EXPECT_NE(building(plugin).getOutputShapes(inputs.data(), 2, nullptr, 0, &output, 1, builder), 0);

  const std::array types = {DataType::kBF16, DataType::kBF16, DataType::kBF16};
  DataType type = DataType::kINT8;
  ASSERT_EQ(building(plugin).getOutputDataTypes(&type, 1, types.data(), 3), 0);
  EXPECT_EQ(type, DataType::kBF16);
}

TEST(TensorRt, RefusesMixedTypesAndPackedFormats) {
  const Owned plugin = Stored(Attributes{}).create(Masking::kBoolean, TensorRTPhase::kBUILD);
  std::vector<DynamicPluginTensorDesc> tensors = tensors_of(Sample({.masking = Masking::kBoolean}));
  tensors[1].desc.type = DataType::kHALF;
  tensors[2].desc.format = TensorFormat::kCHW32;
  tensors[3].desc.type = DataType::kFLOAT;
  tensors[4].desc.type = DataType::kINT8;
  for (const int32_t position : {1, 2, 3, 4}) {
    EXPECT_FALSE(building(plugin).supportsFormatCombination(position, tensors.data(), 4, 1)) << position;
  }
}

TEST(TensorRt, FailuresReachTheLogger) {
  EXPECT_EQ(Stored(Attributes{}).create(Masking::kNone, TensorRTPhase::kBUILD, 1), nullptr);
  EXPECT_THAT(finder.log.text, testing::HasSubstr("no attribute 'y_perm'"));

  const Owned plugin = Stored(Attributes{}).create(Masking::kNone, TensorRTPhase::kRUNTIME);
  const std::vector<PluginTensorDesc> tensors = descriptions_of(Sample({.qk_size = 20}));
  EXPECT_NE(running(plugin).onShapeChange(tensors.data(), 3, &tensors.back(), 1), 0);
  EXPECT_THAT(finder.log.text, testing::HasSubstr("head size 20"));
}

}  // namespace
}  // namespace onnxfit::kernels
