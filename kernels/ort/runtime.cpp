#include "ort/runtime.h"

#include <atomic>
#include <exception>
#include <mutex>

namespace onnxfit::kernels {

const char* name_of(Provider provider) { return provider == Provider::kCuda ? "CUDAExecutionProvider" : "CPUExecutionProvider"; }

ParallelFor threads_of(Ort::KernelContext& context) {
  return [&](int64_t count, const std::function<void(int64_t)>& task) {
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
  };
}

#ifdef ONNXFIT_CUDA
CudaRun::CudaRun(Ort::KernelContext& context, const OrtMemoryInfo* device) {
  const OrtKernelContext* handle = context.GetOrtKernelContext();
  // The provider's `use_tf32` option. The numbers are from cuda_resource.h, which not every package ships.
  constexpr int kResourceVersion = 3;
  constexpr int kUseTf32 = 10011;
  void* uses_tf32 = nullptr;
  Ort::ThrowOnError(Ort::GetApi().KernelContext_GetResource(handle, kResourceVersion, kUseTf32, &uses_tf32));
  launcher.options.allow_tf32 = uses_tf32 != nullptr && cuda::environment_allows_tf32();
  launcher.stream = context.GetGPUComputeStream();
  launcher.scratch = [this, handle, device](int64_t bytes) -> void* {
    if (bytes == 0) return nullptr;
    OrtAllocator* allocator = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelContext_GetAllocator(handle, device, &allocator));
    allocator_.emplace(allocator);
    // The buffer belongs to the stream, so it can be released while the kernels are still queued.
    void* buffer = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelContext_GetScratchBuffer(handle, device, bytes, &buffer));
    return scratch_.emplace(allocator, buffer, bytes).get();
  };
}
#endif

void set_result(OrtShapeInferContext* context, size_t index, ONNXTensorElementDataType type, const std::vector<int64_t>& sizes, std::vector<std::string> names) {
  // This interface cannot say "unknown", so each unknown size gets a name that equals no other.
  static std::atomic<int64_t> next_name = 0;
  names.resize(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 0 && names[axis].empty()) names[axis] = "onnxfit_size_" + std::to_string(next_name++);
  }
  // Not through SetOutputShape, which gives named axes a size that newer runtimes refuse.
  const Ort::TensorTypeAndShapeInfo result(type, sizes, &names);
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_SetOutputTypeShape(context, index, result));
}

}  // namespace onnxfit::kernels
