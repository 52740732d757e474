#include "cuda/attention.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

constexpr int kAmpere = 80;
constexpr int kHopper = 90;
// The copy engine's coordinates are 32 bits wide. Offsets, which multiply them, are 64.
constexpr int64_t kMaxExtent = int64_t{1} << 30;
constexpr uintptr_t kAlignment = 16;
// Up to here most of a Hopper tile would be padding.
constexpr int64_t kFewQueries = 64;

void check_supported(const Problem& problem, int capability) {
  if (capability < kAmpere) {
    throw std::runtime_error(fmt::format(
        "onnxfit's kernels need compute capability 8.0 or later, but this card has {}.{}; run the model "
        "without the kernel library, and it uses its fallback",
        capability / 10, capability % 10));
  }
  const std::array extents = {problem.batch, problem.heads, problem.queries, problem.keys};
  if (const int64_t extent = std::ranges::max(extents); extent > kMaxExtent) {
    throw std::runtime_error(fmt::format(
        "an attention axis has {} entries, but the CUDA kernels take {}; fit the model without --kernels",
        extent, kMaxExtent));
  }
  for (const void* data :
       {problem.q.data, problem.k.data, problem.v.data, static_cast<const void*>(problem.y.data)}) {
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
      throw std::runtime_error(fmt::format(
          "an attention operand is at {}, but must be aligned to {} bytes; bind a whole allocation", data,
          kAlignment));
    }
  }
}

template <class T>
void attend_on_tensor_cores(const TensorProblem& problem, bool hopper, cudaStream_t stream) {
  hopper ? attend_hopper<T>(problem, stream) : attend_ampere<T>(problem, stream);
}

}  // namespace

bool environment_allows_tf32() {
  const char* const value = std::getenv("NVIDIA_TF32_OVERRIDE");
  return value == nullptr || std::string_view(value) != "0";
}

int compute_capability() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 0;
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
         device_attribute(cudaDevAttrComputeCapabilityMinor);
}

int64_t scratch_bytes(const Problem& problem) {
  return problem.element == Element::kFloat32 ? narrowed_bytes(problem) : 0;
}

void attend(const Problem& problem, const Options& options, void* scratch, void* stream_handle) {
  if (problem.output_elements() == 0) return;
  const int capability = compute_capability();
  check_supported(problem, capability);
  auto* const stream = static_cast<cudaStream_t>(stream_handle);
  const bool hopper = options.path == Path::kFastest ? capability == kHopper && problem.queries > kFewQueries
                                                     : options.path == Path::kHopper;
  if (problem.keys == 0) {
    check(cudaMemsetAsync(problem.y.data, 0, problem.output_elements() * bytes_of(problem.element), stream),
          "clear the output");
  } else if (problem.element == Element::kFloat16) {
    attend_on_tensor_cores<__half>({problem}, hopper, stream);
  } else if (problem.element == Element::kBFloat16) {
    attend_on_tensor_cores<__nv_bfloat16>({problem}, hopper, stream);
  } else if (options.allow_tf32) {
    const Narrowed narrowed = narrow(problem, scratch, stream);
    attend_on_tensor_cores<__half>(narrowed.problem, hopper, stream);
    attend_exact(problem, narrowed.lossy, stream);
  } else {
    attend_exact(problem, nullptr, stream);
  }
  check(cudaGetLastError(), "launch the attention kernel");
}

}  // namespace onnxfit::kernels::cuda
