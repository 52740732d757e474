// What the operators use of ONNX Runtime.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <optional>
#include <string>
#include <vector>

#include "cuda/programs.h"

namespace onnxfit::kernels {

// The oldest interface with all that is used here, so that one binary serves every later release. That
// includes what the C++ wrappers call: an older runtime's table of functions simply ends before it.
inline constexpr uint32_t kApiVersion = 23;

enum class Provider : uint8_t { kCpu, kCuda };

const char* name_of(Provider provider);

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

ParallelFor threads_of(Ort::KernelContext& context);

// The stream and the scratch memory of one run on CUDA.
class CudaRun {
 public:
  explicit CudaRun(Ort::KernelContext& context, const OrtMemoryInfo* device);
  CudaRun(const CudaRun&) = delete;
  CudaRun& operator=(const CudaRun&) = delete;
  ~CudaRun() = default;

  cuda::Launcher launcher;

 private:
  std::optional<Ort::Allocator> allocator_;
  std::optional<Ort::MemoryAllocation> scratch_;
};

// A negative size is unknown, unless it has a name.
void set_result(OrtShapeInferContext* context, size_t index, ONNXTensorElementDataType type,
                const std::vector<int64_t>& sizes, std::vector<std::string> names);

// These live as long as the library.
std::vector<const OrtCustomOp*> attention_operators(Provider provider);
std::vector<const OrtCustomOp*> fused_operators(Provider provider);
std::vector<const OrtCustomOp*> streaming_operators(Provider provider);

}  // namespace onnxfit::kernels
