// The attention nodes as ONNX Runtime custom operators.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "attention/problem.h"
#include "cpu/attention.h"
#include "cuda/attention.h"

namespace onnxfit::kernels {
namespace {

// The oldest interface with all that is used here, so that one binary serves every later release. That
// includes what the C++ wrappers call: an older runtime's table of functions simply ends before it.
constexpr uint32_t kApiVersion = 23;

ONNXTensorElementDataType onnx_type(Element element) {
  constexpr std::array kTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
                                 ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16};
  return kTypes.at(static_cast<size_t>(element));
}

// No exception may cross the C interface.
template <class Body>
OrtStatusPtr status_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

void run_on_cpu(const Problem& problem, Ort::KernelContext& context) {
  cpu::attend(problem, [&](int64_t count, const std::function<void(int64_t)>& task) {
    std::once_flag failed;
    std::exception_ptr failure;
    auto guarded = [&](size_t index) noexcept {
      try {
        task(static_cast<int64_t>(index));
      } catch (...) {
        std::call_once(failed, [&] { failure = std::current_exception(); });
      }
    };
    context.ParallelFor([](void* self, size_t index) { (*static_cast<decltype(guarded)*>(self))(index); },
                        count, 0, &guarded);
    if (failure) std::rethrow_exception(failure);
  });
}

#ifdef ONNXFIT_CUDA
// The provider's `use_tf32` option. The numbers are from cuda_resource.h, which not every package ships.
bool allows_tf32(const OrtKernelContext* context) {
  constexpr int kResourceVersion = 3;
  constexpr int kUseTf32 = 10011;
  void* value = nullptr;
  Ort::ThrowOnError(Ort::GetApi().KernelContext_GetResource(context, kResourceVersion, kUseTf32, &value));
  return value != nullptr;
}

void run_on_cuda(const Problem& problem, Ort::KernelContext& context) {
  const OrtKernelContext* handle = context.GetOrtKernelContext();
  const OrtMemoryInfo* device = context.GetInput(0).GetTensorMemoryInfo();
  const int64_t bytes = cuda::scratch_bytes(problem);
  if (bytes == 0) {
    cuda::attend(problem, {}, nullptr, context.GetGPUComputeStream());
    return;
  }
  OrtAllocator* raw_allocator = nullptr;
  Ort::ThrowOnError(Ort::GetApi().KernelContext_GetAllocator(handle, device, &raw_allocator));
  const Ort::Allocator allocator(raw_allocator);
  // The buffer belongs to the stream, so it can be released while the kernels are still queued.
  void* buffer = nullptr;
  Ort::ThrowOnError(Ort::GetApi().KernelContext_GetScratchBuffer(handle, device, bytes, &buffer));
  Ort::MemoryAllocation scratch(raw_allocator, buffer, bytes);
  cuda::attend(problem, {.allow_tf32 = allows_tf32(handle) && cuda::environment_allows_tf32()}, scratch.get(),
               context.GetGPUComputeStream());
}
#endif

struct Provider {
  const char* name;
  void (*run)(const Problem&, Ort::KernelContext&);
};

constexpr std::array kProviders = {
    Provider{"CPUExecutionProvider", run_on_cpu},
#ifdef ONNXFIT_CUDA
    Provider{"CUDAExecutionProvider", run_on_cuda},
#endif
};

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
      if (problem.output_elements() > 0) signature_.provider.run(problem, context);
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

  // This interface cannot say "unknown", so each unknown size gets a name that equals no other.
  static std::atomic<int64_t> next_name = 0;
  std::vector<int64_t> sizes(shape.size(), -1);
  std::vector<std::string> names(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].IsInt()) {
      names[axis] = shape[axis].AsSym();
    } else if (shape[axis].AsInt() < 0) {
      names[axis] = "onnxfit_attention_" + std::to_string(next_name++);
    } else {
      sizes[axis] = shape[axis].AsInt();
    }
  }
  OrtTensorTypeAndShapeInfo* q_type = nullptr;
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_GetInputTypeShape(handle, 0, &q_type));
  const auto element = Ort::ConstTensorTypeAndShapeInfo(q_type).GetElementType();
  // Not through context.SetOutputShape, which gives named axes a size that newer runtimes refuse.
  const Ort::TensorTypeAndShapeInfo output(element, sizes, &names);
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_SetOutputTypeShape(handle, 0, output));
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
  const char* GetExecutionProviderType() const { return signature_.provider.name; }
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

// Sessions point into this for as long as the library is loaded.
struct Registry {
  std::vector<Operator> operators;
  Ort::CustomOpDomain domain{"ai.onnxfit"};

  Registry() {
    for (const Provider& provider : kProviders) {
      for (const Masking masking : kMaskings) {
        for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16}) {
          operators.emplace_back(Signature{provider, masking, element});
        }
      }
    }
    for (const Operator& op : operators) domain.Add(&op);
  }
};

}  // namespace
}  // namespace onnxfit::kernels

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  using namespace onnxfit::kernels;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    const std::string message =
        std::string("onnxfit's kernels need ONNX Runtime 1.23 or later, but this is ") +
        base->GetVersionString() +
        "; upgrade it, or run the model without the library, and it uses its fallback";
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return status_of([&] {
    // Never destroyed: at exit the runtime that would release the domain may be gone already.
    static const Registry* const kRegistry = new Registry;
    Ort::ThrowOnError(api->AddCustomOpDomain(options, kRegistry->domain));
  });
}
