// Where the shared libraries that we load at run time are.
#pragma once

#include <filesystem>
#include <optional>

namespace onnxfit {

// `named` if it is not empty; else $ONNXFIT_ONNXRUNTIME; else that of the onnxruntime or onnxruntime-gpu
// package, installed beside onnxfit or for the python3 on the PATH; else a name for the system's loader.
std::filesystem::path onnxruntime_library(const std::filesystem::path& named);

// Empty if onnxfit was built without its kernels.
std::optional<std::filesystem::path> kernels_library();

}  // namespace onnxfit
