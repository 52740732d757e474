// The library as ONNX Runtime loads it. ONNXFIT_ONNXRUNTIME may name another build, such as one with CUDA.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <onnx/defs/parser.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdlib>

#include "tests/conformance.h"

#ifdef ONNXFIT_CUDA
#include "tests/device.h"
#endif

namespace onnxfit::kernels {
namespace {

constexpr std::array kInputNames = {"q", "k", "v", "mask"};
constexpr const char* kOutputName = "y";

const OrtApiBase& runtime() {
  const char* const chosen = std::getenv("ONNXFIT_ONNXRUNTIME");
  void* const library = dlopen(chosen != nullptr ? chosen : ONNXFIT_TEST_RUNTIME, RTLD_NOW);
  void* const entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(fmt::format("{}; install onnxruntime, or set ONNXFIT_ONNXRUNTIME", dlerror()));
  }
  return *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
}

const Ort::Env& environment() {
  static const Ort::Env* const kEnvironment = [] {
    constexpr uint32_t kApiVersion = 23;
    Ort::InitApi(runtime().GetApi(kApiVersion));
    return new Ort::Env(ORT_LOGGING_LEVEL_FATAL);
  }();
  return *kEnvironment;
}

ONNXTensorElementDataType type_of(const Sample& sample, size_t input) {
  constexpr std::array kTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
                                 ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16};
  if (input == 3 && sample.masking == Masking::kBoolean) return ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
  return kTypes.at(static_cast<size_t>(sample.element));
}

// The fallback is deliberately wrong, so that every test also shows that the kernel is preferred to it.
std::string model_of(const Sample& sample) {
  constexpr std::array kTypes = {"float", "float16", "bfloat16"};
  const char* const type = kTypes.at(static_cast<size_t>(sample.element));
  const bool masked = sample.masking != Masking::kNone;
  const std::string mask =
      fmt::format(", {}[?, ?, ?, ?] mask", sample.masking == Masking::kBoolean ? "bool" : type);
  const auto permutation = [](Layout layout) {
    return fmt::format("[0, {}, {}, 3]", layout.heads, layout.length);
  };
  const Attributes& attributes = sample.attributes;
  const std::string text = fmt::format(
      R"(<ir_version: 9, opset_import: ["": 18, "ai.onnxfit": 1]>
      model ({0}[batch, ?, ?, ?] q, {0}[?, ?, ?, ?] k, {0}[?, ?, ?, ?] v{1}) => ({0}[?, ?, ?, ?] y) {{
        y = ai.onnxfit.{2}<scale = {4:.9e}, causal = {5:d}, q_perm = {6}, k_perm = {7}, v_perm = {8}, y_perm = {9}>
            (q, k, v{3})
      }}
      <domain: "ai.onnxfit", opset_import: ["": 18]>
      {2}<scale, causal, q_perm, k_perm, v_perm, y_perm>(q, k, v{3}) => (y) {{ y = Identity(q) }})",
      type, masked ? mask : "", operator_name(sample.masking), masked ? ", mask" : "", attributes.scale,
      attributes.causal, permutation(attributes.q), permutation(attributes.k), permutation(attributes.v),
      permutation(attributes.y));
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return model.SerializeAsString();
}

Bytes run(const Sample& sample, const std::function<void(Ort::SessionOptions&)>& configure) {
  const Ort::Env& env = environment();
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(beside_tests("libonnxfit_kernels.so").c_str());
  configure(options);
  const std::string model = model_of(sample);
  Ort::Session session(env, model.data(), model.size(), options);
  const Ort::TypeInfo inferred = session.GetOutputTypeInfo(0);
  EXPECT_STREQ(inferred.GetTensorTypeAndShapeInfo().GetSymbolicDimensions().front(), "batch");

  std::vector<Bytes> inputs = sample.inputs();
  const std::vector<Index> shapes = sample.input_shapes();
  const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    values.push_back(Ort::Value::CreateTensor(host, inputs[i].data(), inputs[i].size(), shapes[i].data(),
                                              shapes[i].size(), type_of(sample, i)));
  }
  const auto outputs = session.Run({}, kInputNames.data(), values.data(), values.size(), &kOutputName, 1);
  EXPECT_THAT(outputs[0].GetTensorTypeAndShapeInfo().GetShape(),
              testing::ElementsAreArray(sample.output_shape()));
  const auto* const data = static_cast<const std::byte*>(outputs[0].GetTensorRawData());
  return {data, data + sample.output_bytes()};
}

Bytes run_on_cpu(const Sample& sample) {
  return run(sample, [](Ort::SessionOptions& options) { options.SetIntraOpNumThreads(3); });
}

INSTANTIATE_TEST_SUITE_P(Ort, Conformance, testing::Values(Backend{"CpuProvider", run_on_cpu}),
                         testing::PrintToStringParamName());

TEST(Ort, ShapesThatDisagreeFailTheRun) {
  Sample sample({});
  sample.v = Array({1, 2, 7, 40});
  EXPECT_THAT([&] { run_on_cpu(sample); },
              testing::ThrowsMessage<Ort::Exception>(testing::HasSubstr("K has length 300, but V has 7")));
}

TEST(Ort, AnOlderRuntimeIsRefusedWithAMessage) {
  environment();
  void* const library = dlopen(beside_tests("libonnxfit_kernels.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto register_with = reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, const OrtApiBase*)>(
      dlsym(library, "RegisterCustomOps"));
  const OrtApiBase older = {
      [](uint32_t version) noexcept { return version <= 22 ? runtime().GetApi(version) : nullptr; },
      []() noexcept { return "1.22.1"; }};
  const Ort::SessionOptions options;
  const Ort::Status status(register_with(options, &older));
  ASSERT_FALSE(status.IsOK());
  EXPECT_THAT(status.GetErrorMessage(), testing::HasSubstr("1.23 or later, but this is 1.22.1"));
}

#ifdef ONNXFIT_CUDA
Backend cuda_provider(const char* name, bool tf32) {
  const auto configure = [tf32](Ort::SessionOptions& options) {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"use_tf32", tf32 ? "1" : "0"}});
    options.AppendExecutionProvider_CUDA_V2(*cuda);
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  };
  const auto why_unavailable = []() -> std::string {
    environment();
    const std::vector<std::string> providers = Ort::GetAvailableProviders();
    return std::ranges::count(providers, "CUDAExecutionProvider") > 0 ? why_no_card()
                                                                      : "needs the CUDA provider";
  };
  return {name, [configure](const Sample& sample) { return run(sample, configure); }, why_unavailable, tf32};
}

INSTANTIATE_TEST_SUITE_P(OrtCuda, Conformance,
                         testing::Values(cuda_provider("CudaProvider", true),
                                         cuda_provider("WithoutTf32", false)),
                         testing::PrintToStringParamName());
#endif

}  // namespace
}  // namespace onnxfit::kernels
