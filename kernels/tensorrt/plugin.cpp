// The attention nodes as TensorRT plugins. Only TensorRT's headers are needed, not its libraries.
#include <NvInferRuntime.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "attention/node.h"
#include "cuda/attention.h"

namespace onnxfit::kernels {
namespace {

using namespace nvinfer1;

constexpr const char* kVersion = "1";
constexpr const char* kUseTf32 = "use_tf32";
constexpr int kRank = 4;
constexpr std::array kPermutationNames = {"q_perm", "k_perm", "v_perm", "y_perm"};

std::atomic<ILoggerFinder*> logger_finder = nullptr;

// No exception may cross TensorRT's interface.
template <class Body>
int32_t status_of(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    ILoggerFinder* const finder = logger_finder;
    ILogger* const logger = finder != nullptr ? finder->findLogger() : nullptr;
    if (logger != nullptr) logger->log(ILogger::Severity::kERROR, error.what());
    return -1;
  }
}

bool is_supported(DataType type) {
  return type == DataType::kFLOAT || type == DataType::kHALF || type == DataType::kBF16;
}

Element element_of(DataType type) {
  if (!is_supported(type)) throw std::invalid_argument("attention takes fp32, fp16 or bf16");
  if (type == DataType::kFLOAT) return Element::kFloat32;
  return type == DataType::kHALF ? Element::kFloat16 : Element::kBFloat16;
}

std::span<const int64_t> shape_of(const Dims& dims) { return {dims.d, static_cast<size_t>(dims.nbDims)}; }

const PluginField* find_field(const PluginFieldCollection& fields, std::string_view name) {
  for (const PluginField& field : std::span(fields.fields, fields.nbFields)) {
    if (field.name != nullptr && field.name == name && field.data != nullptr && field.length > 0)
      return &field;
  }
  return nullptr;
}

const PluginField& field_named(const PluginFieldCollection& fields, std::string_view name) {
  if (const PluginField* field = find_field(fields, name)) return *field;
  throw std::invalid_argument(fmt::format("the attention node has no attribute '{}'", name));
}

// Releases of the ONNX parser differ in the width that they give to integers.
template <class Number>
std::vector<Number> numbers_named(const PluginFieldCollection& fields, std::string_view name) {
  const PluginField& field = field_named(fields, name);
  const auto read = [&]<class Stored>(Stored) {
    std::vector<Stored> stored(field.length);
    std::memcpy(stored.data(), field.data, stored.size() * sizeof(Stored));
    return std::vector<Number>(stored.begin(), stored.end());
  };
  if (field.type == PluginFieldType::kINT32) return read(int32_t{});
  if (field.type == PluginFieldType::kINT64) return read(int64_t{});
  if (field.type == PluginFieldType::kFLOAT32) return read(float{});
  throw std::invalid_argument(fmt::format("the attention node's attribute '{}' is not a number", name));
}

Attributes attributes_from(const PluginFieldCollection& fields) {
  const auto layout = [&](const char* name) {
    return Layout::from_permutation(name, numbers_named<int64_t>(fields, name));
  };
  return {.scale = numbers_named<float>(fields, "scale").front(),
          .causal = numbers_named<int64_t>(fields, "causal").front() != 0,
          .q = layout("q_perm"),
          .k = layout("k_perm"),
          .v = layout("v_perm"),
          .y = layout("y_perm")};
}

// Nodes do not have the field, and neither do engines from before it.
bool allows_tf32(const PluginFieldCollection& fields) {
  return cuda::environment_allows_tf32() &&
         (find_field(fields, kUseTf32) == nullptr || numbers_named<int64_t>(fields, kUseTf32).front() != 0);
}

// Attributes as TensorRT's fields, which point into this object.
class Fields {
 public:
  Fields(const Attributes& attributes, bool tf32)
      : scale_(attributes.scale), causal_(attributes.causal ? 1 : 0) {
    fields_[0] = {"scale", &scale_, PluginFieldType::kFLOAT32, 1};
    fields_[1] = {"causal", &causal_, PluginFieldType::kINT32, 1};
    const std::array layouts = {attributes.q, attributes.k, attributes.v, attributes.y};
    for (size_t i = 0; i < layouts.size(); ++i) {
      permutations_[i] = {0, layouts[i].heads, layouts[i].length, 3};
      fields_[2 + i] = {kPermutationNames[i], permutations_[i].data(), PluginFieldType::kINT32, kRank};
    }
    // Listed only when it is off: the ONNX parser warns of each listed field that a node lacks.
    fields_.back() = {kUseTf32, &kOff, PluginFieldType::kINT32, 1};
    collection_.nbFields = static_cast<int32_t>(fields_.size()) - (tf32 ? 1 : 0);
    collection_.fields = fields_.data();
  }
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;

  const PluginFieldCollection* collection() const { return &collection_; }

 private:
  static constexpr int32_t kOff = 0;

  float scale_;
  int32_t causal_;
  std::array<std::array<int32_t, kRank>, kPermutationNames.size()> permutations_{};
  std::array<PluginField, 3 + kPermutationNames.size()> fields_;
  PluginFieldCollection collection_{};
};

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  Plugin(Masking masking, const Attributes& attributes, bool tf32)
      : masking_(masking), attributes_(attributes), tf32_(tf32), fields_(attributes, tf32) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(masking_, attributes_, tf32_); }
  IPluginV3* attachToContext(IPluginResourceContext* /*context*/) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return fields_.collection(); }

  const char* getPluginName() const noexcept override { return operator_name(masking_); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  int32_t getNbOutputs() const noexcept override { return 1; }

  int32_t getOutputDataTypes(DataType* outputs, int32_t /*output_count*/, const DataType* inputs,
                             int32_t /*count*/) const noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs* /*shape_inputs*/,
                          int32_t /*shape_input_count*/, DimsExprs* outputs, int32_t /*output_count*/,
                          IExprBuilder& /*builder*/) noexcept override {
    return status_of([&] {
      if (count != input_count(masking_) || !std::all_of(inputs, inputs + count, [](const DimsExprs& input) {
            return input.nbDims == kRank;
          })) {
        throw std::invalid_argument(
            fmt::format("{} takes {} inputs of rank 4", getPluginName(), input_count(masking_)));
      }
      outputs[0].nbDims = kRank;
      std::ranges::copy(output_shape(attributes_, inputs[0].d, inputs[2].d), outputs[0].d);
    });
  }

  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t /*count*/,
                                 int32_t /*output_count*/) noexcept override {
    const PluginTensorDesc& tensor = tensors[position].desc;
    if (tensor.format != TensorFormat::kLINEAR) return false;
    if (position == 3 && masking_ == Masking::kBoolean) return tensor.type == DataType::kBOOL;
    return is_supported(tensor.type) && tensor.type == tensors[0].desc.type;
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc* /*inputs*/, int32_t /*count*/,
                          const DynamicPluginTensorDesc* /*outputs*/,
                          int32_t /*output_count*/) noexcept override {
    return 0;  // The profile's corners need not be valid shapes together, so the checks wait for real ones.
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t /*count*/,
                          const DynamicPluginTensorDesc* /*outputs*/,
                          int32_t /*output_count*/) const noexcept override {
    if (inputs[0].desc.type != DataType::kFLOAT) return 0;
    return cuda::scratch_bytes(
        sizes_of(attributes_, shape_of(inputs[0].max), shape_of(inputs[1].max), shape_of(inputs[2].max)));
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t /*count*/,
                        const PluginTensorDesc* /*outputs*/, int32_t /*output_count*/) noexcept override {
    return status_of([&] { problem_of(inputs, std::array<const void*, 4>{}.data()); });
  }

  int32_t enqueue(const PluginTensorDesc* descriptions, const PluginTensorDesc* /*output_descriptions*/,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return status_of([&] {
      Problem problem = problem_of(descriptions, inputs);
      problem.y.data = outputs[0];
      cuda::attend(problem, {.allow_tf32 = tf32_}, workspace, stream);
    });
  }

 private:
  Problem problem_of(const PluginTensorDesc* descriptions, const void* const* data) const {
    std::vector<Input> inputs(input_count(masking_));
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = {data[i], shape_of(descriptions[i].dims)};
    return describe(attributes_, element_of(descriptions[0].type), masking_, inputs);
  }

  Masking masking_;
  Attributes attributes_;
  bool tf32_;
  Fields fields_;
};

class Creator final : public IPluginCreatorV3One {
 public:
  explicit Creator(Masking masking) : masking_(masking), fields_({}, true) {}

  IPluginV3* createPlugin(const char* /*name*/, const PluginFieldCollection* fields,
                          TensorRTPhase /*phase*/) noexcept override {
    std::unique_ptr<Plugin> plugin;
    status_of(
        [&] { plugin = std::make_unique<Plugin>(masking_, attributes_from(*fields), allows_tf32(*fields)); });
    return plugin.release();
  }

  const PluginFieldCollection* getFieldNames() noexcept override { return fields_.collection(); }
  const char* getPluginName() const noexcept override { return operator_name(masking_); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  Masking masking_;
  Fields fields_;
};

}  // namespace
}  // namespace onnxfit::kernels

extern "C" [[gnu::visibility("default")]] void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
  onnxfit::kernels::logger_finder = finder;
}

extern "C" [[gnu::visibility("default")]] nvinfer1::IPluginCreatorInterface* const* getCreators(
    int32_t& count) {
  using namespace onnxfit::kernels;
  static Creator plain(Masking::kNone);
  static Creator biased(Masking::kAdditive);
  static Creator masked(Masking::kBoolean);
  static const std::array<nvinfer1::IPluginCreatorInterface*, 3> kCreators = {&plain, &biased, &masked};
  count = kCreators.size();
  return kCreators.data();
}
