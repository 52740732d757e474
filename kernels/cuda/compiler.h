// Compiles generated CUDA with NVRTC, and keeps the result on disk.
#pragma once

#include <string>

namespace onnxfit::kernels::cuda {

// Machine code for this compute capability. Needs no card.
std::string compile(const std::string& source, int capability);

// The same through the cache, loaded for as long as the process lives. Returns the kernel of that name.
const void* kernel_of(const std::string& source, int capability, const char* name);

}  // namespace onnxfit::kernels::cuda
