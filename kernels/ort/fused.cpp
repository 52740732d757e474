// The nodes that carry a program.
#include <algorithm>
#include <memory>
#include <stdexcept>

#include "cpu/programs.h"
#include "ort/runtime.h"

namespace onnxfit::kernels {
namespace {

// On a CPU, the runtime may put casts around a node, and give it float32 for each of its float16 tensors.
Code code_of(const std::string& text, size_t inputs, const std::function<ONNXTensorElementDataType(size_t)>& type_of_input) {
  using program::Type;
  program::Program program = program::parse(text);
  if (inputs != program.operands.size() + 1) throw std::invalid_argument("a fused node has other inputs than its program");
  const auto half = std::ranges::find(program.operands, Type::kFloat16, &program::Operand::type);
  if (half != program.operands.end() && type_of_input(1 + (half - program.operands.begin())) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    const auto widen = [](auto& tensor) { tensor.type = tensor.type == Type::kFloat16 ? Type::kFloat32 : tensor.type; };
    std::ranges::for_each(program.operands, widen);
    std::ranges::for_each(program.results, widen);
  }
  return Code(std::move(program));
}

class Kernel {
 public:
  Kernel([[maybe_unused]] Provider provider, Ort::ConstKernelInfo info)
      : code_(code_of(info.GetAttribute<std::string>("program"), info.GetInputCount(), [&](size_t input) {
          return info.GetInputTypeInfo(input).GetTensorTypeAndShapeInfo().GetElementType();
        })) {
    if (info.GetOutputCount() != code_.results.size()) throw std::invalid_argument("a fused node has other outputs than its program");
#ifdef ONNXFIT_CUDA
    if (provider == Provider::kCuda) runner_.emplace(code_);
#endif
  }

  OrtStatusPtr ComputeV2(OrtKernelContext* handle) {
    return status_of([&] {
      Ort::KernelContext context(handle);
      const Ort::ConstValue sizes = context.GetInput(0);
      Call call(code_, {sizes.GetTensorData<int64_t>(), sizes.GetTensorTypeAndShapeInfo().GetElementCount()});
      for (size_t input = 1; input <= code_.operands.size(); ++input) {
        const Ort::ConstValue value = context.GetInput(input);
        const auto info = value.GetTensorTypeAndShapeInfo();
        call.add_operand(value.GetTensorRawData(), info.GetElementType(), static_cast<int64_t>(info.GetElementCount()));
      }
      for (size_t output = 0; output < code_.results.size(); ++output) {
        Ort::UnownedValue value = context.GetOutput(output, call.shape_of(output));
        if (static_cast<int>(value.GetTensorTypeAndShapeInfo().GetElementType()) != static_cast<int>(code_.results[output].type))
          throw std::invalid_argument("a fused node has an output of another type than its program");
        call.results.push_back(value.GetTensorMutableRawData());
      }
      if (call.elements_of(0) == 0) return;
#ifdef ONNXFIT_CUDA
      if (runner_) return runner_->run(call, CudaRun(context, context.GetInput(1).GetTensorMemoryInfo()).launcher);
#endif
      cpu::run(call, threads_of(context));
    });
  }

 private:
  Code code_;
  std::optional<cuda::Runner> runner_;
};

void infer_results(OrtShapeInferContext* handle) {
  Ort::ShapeInferContext context(&Ort::GetApi(), handle);
  const Code code = code_of(context.GetAttrString("program"), context.GetInputCount(), [&](size_t input) {
    OrtTensorTypeAndShapeInfo* info = nullptr;
    Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_GetInputTypeShape(handle, input, &info));
    return Ort::ConstTensorTypeAndShapeInfo(info).GetElementType();
  });
  for (size_t output = 0; const program::Result& result : code.results) {
    std::vector<int64_t> sizes;
    sizes.reserve(result.shape.size());
    for (const Id id : result.shape) sizes.push_back(code.steps[id].op == Op::kInteger ? code.steps[id].number : -1);
    set_result(handle, output++, static_cast<ONNXTensorElementDataType>(result.type), sizes, {});
  }
}

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): this is how CustomOpBase is used.
class Operator : public Ort::CustomOpBase<Operator, Kernel, true> {
 public:
  Operator(Provider provider, int number) : provider_(provider), name_(std::string(program::kName) + std::to_string(number)) {
    version = kApiVersion;
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) { return status_of([&] { infer_results(context); }); };
  }

  const char* GetName() const { return name_.c_str(); }
  const char* GetExecutionProviderType() const { return name_of(provider_); }
  static size_t GetInputTypeCount() { return 2; }
  static size_t GetOutputTypeCount() { return 1; }
  static ONNXTensorElementDataType GetInputType(size_t index) { return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
  static ONNXTensorElementDataType GetOutputType(size_t /*index*/) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
  static OrtMemType GetInputMemoryType(size_t index) { return index == 0 ? OrtMemTypeCPUInput : OrtMemTypeDefault; }
  static OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t index) { return index == 0 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_VARIADIC; }
  static OrtCustomOpInputOutputCharacteristic GetOutputCharacteristic(size_t /*index*/) { return INPUT_OUTPUT_VARIADIC; }
  static bool GetVariadicInputHomogeneity() { return false; }
  static bool GetVariadicOutputHomogeneity() { return false; }

  OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
    return status_of([&] { *kernel = std::make_unique<Kernel>(provider_, Ort::ConstKernelInfo(info)).release(); });
  }

 private:
  Provider provider_;
  std::string name_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

std::vector<const OrtCustomOp*> fused_operators(Provider provider) {
  std::vector<const OrtCustomOp*> all(program::kNames);
  for (int number = 0; number < program::kNames; ++number) all[number] = new Operator(provider, number);
  return all;
}

}  // namespace onnxfit::kernels
