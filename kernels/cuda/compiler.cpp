#include "cuda/compiler.h"

#include <nvrtc.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <vector>

#include "cuda/launch.h"
#include "cuda/libraries.h"

namespace onnxfit::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kCacheFormat = 1;

struct Header {
  const char* name;
  const char* text;
};

constexpr Header kHeaders[] = {
#include "embedded_headers.inc"
};

// No contraction, so that a comparison or a floor sees the number that the plain operators give.
std::vector<std::string> options_for(int capability) {
  return {fmt::format("--gpu-architecture=sm_{}{}", capability, capability == 90 ? "a" : ""), "--std=c++20", "--device-as-default-execution-space", "--fmad=false"};
}

fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair("ONNXFIT_CACHE", ""), {"XDG_CACHE_HOME", "onnxfit"}, {"HOME", ".cache/onnxfit"}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != 0) return fs::path(value) / below;
  }
  return {};
}

// A file holds all that was compiled, the code, and a hash of the code. Any other is taken for absent.
std::string cached(const std::string& source, int capability) {
  std::string key = fmt::format("onnxfit kernel, format {}\n", kCacheFormat);
  for (const std::string& option : options_for(capability)) key += option + "\n";
  for (const Header& header : kHeaders) key += header.text;
  key += source;
  const auto hash = [](std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); };
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(source, capability);
  const fs::path path = folder / (hash(key) + ".kernel");

  std::ostringstream stored;
  stored << std::ifstream(path, std::ios::binary).rdbuf();
  if (const std::string all = stored.str(); all.starts_with(key) && all.size() > key.size() + hash("").size()) {
    std::string code = all.substr(key.size(), all.size() - key.size() - hash("").size());
    if (all.ends_with(hash(code))) return code;
  }
  std::string code = compile(source, capability);
  // A cache that cannot be written costs only time.
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const fs::path partial = folder / fmt::format("{}.{}.partial", hash(key), getpid());
  std::ofstream(partial, std::ios::binary) << key << code << hash(code);
  fs::rename(partial, path, ignored);
  return code;
}

}  // namespace

std::string compile(const std::string& source, int capability) {
  static const SharedLibrary kNvrtc("nvrtc", "nvidia-cuda-nvrtc");
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : kHeaders) names.push_back(header.name), texts.push_back(header.text);
  nvrtcProgram program = nullptr;
  const auto require = [&](nvrtcResult status) {
    if (status == NVRTC_SUCCESS) return;
    size_t size = 0;
    ONNXFIT_CALL(kNvrtc, nvrtcGetProgramLogSize)(program, &size);
    std::string log(size + 1, '\0');
    ONNXFIT_CALL(kNvrtc, nvrtcGetProgramLog)(program, log.data());
    throw std::runtime_error(fmt::format("NVRTC could not compile a kernel for compute capability {}.{} ({}); upgrade it, or run the model without onnxfit's kernel library\n{}",
                                         capability / 10, capability % 10, ONNXFIT_CALL(kNvrtc, nvrtcGetErrorString)(status), log.c_str()));
  };
  require(ONNXFIT_CALL(kNvrtc, nvrtcCreateProgram)(&program, source.c_str(), "generated.cu", static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, ONNXFIT_CALL(kNvrtc, nvrtcDestroyProgram));
  const std::vector<std::string> options = options_for(capability);
  std::vector<const char*> flags;
  flags.reserve(options.size());
  for (const std::string& option : options) flags.push_back(option.c_str());
  require(ONNXFIT_CALL(kNvrtc, nvrtcCompileProgram)(program, static_cast<int>(flags.size()), flags.data()));
  size_t size = 0;
  require(ONNXFIT_CALL(kNvrtc, nvrtcGetCUBINSize)(program, &size));
  std::string code(size, '\0');
  require(ONNXFIT_CALL(kNvrtc, nvrtcGetCUBIN)(program, code.data()));
  return code;
}

const void* kernel_of(const std::string& source, int capability, const char* name) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, cudaLibrary_t> libraries;
  const std::scoped_lock lock(mutex);
  cudaLibrary_t& library = libraries[{source, capability}];
  if (library == nullptr)
    check(cudaLibraryLoadData(&library, cached(source, capability).data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a generated kernel");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, name), "find a generated kernel");
  return kernel;
}

}  // namespace onnxfit::kernels::cuda
