// Memory on the card, for tests.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "cuda/attention.h"
#include "cuda/launch.h"
#include "tests/conformance.h"

namespace onnxfit::kernels {

inline std::string why_no_card() {
  return cuda::compute_capability() >= 80 ? "" : "needs a CUDA card, 8.0 or later";
}

// Of exactly this size, so that compute-sanitizer sees every overrun.
class DeviceBytes {
 public:
  explicit DeviceBytes(size_t size) : size_(size) {
    void* data = nullptr;
    cuda::check(cudaMalloc(&data, size), "allocate");
    data_.reset(static_cast<char*>(data), cudaFree);
    cuda::check(cudaMemset(data, std::to_integer<int>(kPoison), size), "fill");
  }

  explicit DeviceBytes(const Bytes& bytes) : DeviceBytes(bytes.size()) {
    cuda::check(cudaMemcpy(data(), bytes.data(), size_, cudaMemcpyDefault), "upload");
  }

  char* data() const { return data_.get(); }
  Bytes read() const { return read(0, size_); }

  Bytes read(size_t offset, size_t size) const {
    Bytes bytes(size);
    cuda::check(cudaDeviceSynchronize(), "run");
    cuda::check(cudaMemcpy(bytes.data(), data() + offset, size, cudaMemcpyDefault), "download");
    return bytes;
  }

 private:
  size_t size_;
  std::shared_ptr<char> data_;
};

struct DeviceSample {
  std::vector<DeviceBytes> buffers;
  std::vector<const void*> inputs;
  DeviceBytes output;

  explicit DeviceSample(const Sample& sample) : output(sample.output_bytes()) {
    for (const Bytes& bytes : sample.inputs()) inputs.push_back(buffers.emplace_back(bytes).data());
  }
};

}  // namespace onnxfit::kernels
