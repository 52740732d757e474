// The node that brings in a streamed weight.
#include "program/streamed.h"

#include <memory>
#include <mutex>

#include "cuda/weight_stream.h"
#include "ort/runtime.h"
#include "stream/mapped_copy.h"

namespace onnxfit::kernels {
namespace {

class Kernel {
 public:
  Kernel(Provider provider, Ort::ConstKernelInfo info)
      : provider_(provider), ring_bytes_(info.GetAttribute<int64_t>(program::kRingBytes)) {}

  OrtStatusPtr ComputeV2(OrtKernelContext* handle) {
    return status_of([&] {
      Ort::KernelContext context(handle);
      const Ort::ConstValue input = context.GetInput(0);
      const std::span weight(static_cast<const std::byte*>(input.GetTensorRawData()),
                             input.GetTensorSizeInBytes());
      void* result =
          context.GetOutput(0, input.GetTensorTypeAndShapeInfo().GetShape()).GetTensorMutableRawData();
      if (weight.empty()) return;
      if (provider_ == Provider::kCpu)
        return copy_and_unmap(weight, static_cast<std::byte*>(result), threads_of(context));
#ifdef ONNXFIT_CUDA
      const std::scoped_lock lock(mutex_);
      // Not as the session loads: a subgraph's node is not shown the weights of the graph around it then.
      if (!streamed_) streamed_.emplace(weight, ring_bytes_, threads_of(context));
      if (!streamed_->is_of(weight))
        throw std::invalid_argument("a streamed weight is not a constant of the session");
      streamed_->deliver(result, context.GetGPUComputeStream());
#endif
    });
  }

 private:
  Provider provider_;
  [[maybe_unused]] int64_t ring_bytes_;
#ifdef ONNXFIT_CUDA
  std::mutex mutex_;
  std::optional<cuda::StreamedWeight> streamed_;
#endif
};

void infer_result(OrtShapeInferContext* handle) {
  OrtTensorTypeAndShapeInfo* weight = nullptr;
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_GetInputTypeShape(handle, 0, &weight));
  const Ort::ConstTensorTypeAndShapeInfo info(weight);
  set_result(handle, 0, info.GetElementType(), info.GetShape(), {});
}

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): this is how CustomOpBase is used.
class Operator : public Ort::CustomOpBase<Operator, Kernel, true> {
 public:
  explicit Operator(Provider provider) : provider_(provider) {
    version = kApiVersion;
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) {
      return status_of([&] { infer_result(context); });
    };
  }

  static const char* GetName() { return program::kStreamedName; }
  const char* GetExecutionProviderType() const { return name_of(provider_); }
  static size_t GetInputTypeCount() { return 2; }
  static size_t GetOutputTypeCount() { return 1; }
  static ONNXTensorElementDataType GetInputType(size_t /*index*/) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
  static ONNXTensorElementDataType GetOutputType(size_t /*index*/) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
  static OrtMemType GetInputMemoryType(size_t index) {
    return index == 0 ? OrtMemTypeCPUInput : OrtMemTypeDefault;
  }

  OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
    return status_of(
        [&] { *kernel = std::make_unique<Kernel>(provider_, Ort::ConstKernelInfo(info)).release(); });
  }

 private:
  Provider provider_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

std::vector<const OrtCustomOp*> streaming_operators(Provider provider) { return {new Operator(provider)}; }

}  // namespace onnxfit::kernels
