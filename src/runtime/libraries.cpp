#include "runtime/libraries.h"

#include <sstream>

#include "support/system.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

std::optional<PackagedLibraries> told;

PackagedLibraries ask_package() {
  std::istringstream folders(os::own_file().parent_path().string() + os::kPathSeparator +
                             os::variable("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, os::kPathSeparator);) {
    const fs::path program = fs::path(folder) / "onnxfit-libraries" += os::kProgramSuffix;
    // Nothing in the working folder may be run.
    if (std::error_code error; !program.is_absolute() || !fs::exists(program, error)) continue;
    std::istringstream lines(os::output_of(program));
    std::string onnxruntime, kernels;
    std::getline(std::getline(lines, onnxruntime), kernels);
    return {onnxruntime, kernels};
  }
  return {};
}

const PackagedLibraries& packaged() {
  static const PackagedLibraries kLibraries = told ? *told : ask_package();
  return kLibraries;
}

}  // namespace

void set_packaged_libraries(PackagedLibraries libraries) { told = std::move(libraries); }

fs::path onnxruntime_library(const fs::path& named) {
  if (!named.empty()) return fs::absolute(named);
  if (const auto variable = os::variable("ONNXFIT_ONNXRUNTIME")) return fs::absolute(*variable);
  return packaged().onnxruntime.empty() ? os::kOnnxRuntime : packaged().onnxruntime;
}

std::optional<fs::path> kernels_library() {
  // Where CMake builds and installs it, from a library, the program or a test.
  for (const char* folder : {".", "kernels", "../kernels", "../lib"}) {
    const fs::path library = os::own_file().parent_path() / folder / "libonnxfit_kernels.so";
    if (fs::exists(library)) return fs::canonical(library);
  }
  return packaged().kernels.empty() ? std::nullopt : std::optional(packaged().kernels);
}

}  // namespace onnxfit
