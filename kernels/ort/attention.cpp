// The attention nodes whose mask is an input.
#include "cpu/attention.h"

#include <memory>

#include "attention/node.h"
#include "ort/runtime.h"

namespace onnxfit::kernels {
namespace {

ONNXTensorElementDataType onnx_type(Element element) {
  constexpr std::array kTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
                                 ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16};
  return kTypes.at(static_cast<size_t>(element));
}

void run(const Problem& problem, [[maybe_unused]] Provider provider, Ort::KernelContext& context) {
#ifdef ONNXFIT_CUDA
  if (provider == Provider::kCuda) {
    const CudaRun run(context, context.GetInput(0).GetTensorMemoryInfo());
    const auto& [stream, scratch, options] = run.launcher;
    return cuda::attend(problem, options, scratch(cuda::scratch_bytes(problem, options)), stream);
  }
#endif
  cpu::attend(problem, threads_of(context));
}

struct Signature {
  Provider provider;
  Masking masking;
  Element element;
};

class Kernel {
 public:
  Kernel(const Signature& signature, Ort::ConstKernelInfo info) : signature_(signature) {
    const auto layout = [&](const char* name) {
      return Layout::from_permutation(name, info.GetAttributes<int64_t>(name));
    };
    attributes_ = {.scale = info.GetAttribute<float>("scale"),
                   .causal = info.GetAttribute<int64_t>("causal") != 0,
                   .q = layout("q_perm"),
                   .k = layout("k_perm"),
                   .v = layout("v_perm"),
                   .y = layout("y_perm")};
  }

  OrtStatusPtr ComputeV2(OrtKernelContext* handle) const {
    return status_of([&] {
      Ort::KernelContext context(handle);
      std::vector<std::vector<int64_t>> shapes(context.GetInputCount());
      std::vector<Input> inputs;
      for (size_t i = 0; i < shapes.size(); ++i) {
        const Ort::ConstValue value = context.GetInput(i);
        shapes[i] = value.GetTensorTypeAndShapeInfo().GetShape();
        inputs.push_back({value.GetTensorRawData(), shapes[i]});
      }
      Problem problem = describe(attributes_, signature_.element, signature_.masking, inputs);
      const auto shape = output_shape(attributes_, shapes[0], shapes[2]);
      problem.y.data = context.GetOutput(0, shape.data(), shape.size()).GetTensorMutableRawData();
      if (problem.output_elements() > 0) run(problem, signature_.provider, context);
    });
  }

 private:
  Signature signature_;
  Attributes attributes_;
};

void infer_output_shape(OrtShapeInferContext* handle) {
  Ort::ShapeInferContext context(&Ort::GetApi(), handle);
  const auto& q = context.GetInputShape(0);
  const auto& v = context.GetInputShape(2);
  if (q.size() != 4 || v.size() != 4) return;  // Unknown for now; the kernel checks the ranks.
  Attributes attributes;
  attributes.q = Layout::from_permutation("q_perm", context.GetAttrInts("q_perm"));
  attributes.y = Layout::from_permutation("y_perm", context.GetAttrInts("y_perm"));
  const auto shape = output_shape(attributes, q, v);

  std::vector<int64_t> sizes;
  std::vector<std::string> names;
  for (const auto& size : shape) {
    sizes.push_back(size.IsInt() && size.AsInt() >= 0 ? size.AsInt() : -1);
    names.emplace_back(size.IsInt() ? "" : size.AsSym());
  }
  OrtTensorTypeAndShapeInfo* q_type = nullptr;
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_GetInputTypeShape(handle, 0, &q_type));
  set_result(handle, 0, Ort::ConstTensorTypeAndShapeInfo(q_type).GetElementType(), sizes, names);
}

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): this is how CustomOpBase is used.
class Operator : public Ort::CustomOpBase<Operator, Kernel, true> {
 public:
  explicit Operator(const Signature& signature) : signature_(signature) {
    version = kApiVersion;
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) {
      return status_of([&] { infer_output_shape(context); });
    };
  }

  const char* GetName() const { return operator_name(signature_.masking); }
  const char* GetExecutionProviderType() const { return name_of(signature_.provider); }
  size_t GetInputTypeCount() const { return input_count(signature_.masking); }
  static size_t GetOutputTypeCount() { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t /*index*/) const { return onnx_type(signature_.element); }

  ONNXTensorElementDataType GetInputType(size_t index) const {
    const bool boolean = index == 3 && signature_.masking == Masking::kBoolean;
    return boolean ? ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL : onnx_type(signature_.element);
  }

  OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
    return status_of(
        [&] { *kernel = std::make_unique<Kernel>(signature_, Ort::ConstKernelInfo(info)).release(); });
  }

 private:
  Signature signature_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

std::vector<const OrtCustomOp*> attention_operators(Provider provider) {
  std::vector<const OrtCustomOp*> all;
  for (const Masking masking : kMaskings) {
    for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16})
      all.push_back(new Operator({provider, masking, element}));
  }
  return all;
}

}  // namespace onnxfit::kernels
