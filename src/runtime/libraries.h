// Where the shared libraries that we load at run time are.
#pragma once

#include <filesystem>
#include <optional>

namespace onnxfit {

// What python/_onnxfit_libraries.py finds. A path is empty if its package is missing.
struct PackagedLibraries {
  std::filesystem::path onnxruntime, kernels;
};
// For the Python module. Elsewhere `onnxfit-libraries` is asked, beside the program or on the PATH.
void set_packaged_libraries(PackagedLibraries libraries);

// `named` if it is not empty; else $ONNXFIT_ONNXRUNTIME; else the package's; else a name for the system's
// loader.
std::filesystem::path onnxruntime_library(const std::filesystem::path& named);

// Empty if onnxfit was built without its kernels.
std::optional<std::filesystem::path> kernels_library();

}  // namespace onnxfit
