#include "runtime/libraries.h"

#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

// The folder of the program or Python module that holds this code.
fs::path own_folder() {
  static const char kMarker = 0;
  Dl_info info{};
  const bool in_module = dladdr(&kMarker, &info) != 0 && std::string_view(info.dli_fname).ends_with(".so");
  return fs::weakly_canonical(in_module ? info.dli_fname : "/proc/self/exe").parent_path();
}

std::vector<fs::path> entries_starting(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> found;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().filename().string().starts_with(prefix)) found.push_back(entry.path());
  }
  return found;
}

std::vector<fs::path> own_site_packages() {
  const fs::path parent = own_folder().parent_path();
  std::vector<fs::path> sites = {parent};
  for (const fs::path& python : entries_starting(parent / "lib", "python3")) {
    sites.push_back(python / "site-packages");
    sites.push_back(python / "dist-packages");
  }
  return sites;
}

fs::path package_of_python_on_path() {
  // Python puts the working folder first on its path. Nothing in there may be loaded.
  // NOLINTBEGIN(bugprone-command-processor): the command is fixed
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(
      popen("python3 -c 'import sys; sys.path = [p for p in sys.path if p]; import importlib.util as u; "
            "print(u.find_spec(\"onnxruntime\").origin, end=\"\")' 2>/dev/null",
            "r"),
      pclose);
  // NOLINTEND(bugprone-command-processor)
  std::array<char, 4096> line{};
  if (!pipe || std::fgets(line.data(), line.size(), pipe.get()) == nullptr) return {};
  return fs::path(line.data()).parent_path();
}

std::optional<fs::path> library_in(const fs::path& package) {
  const std::vector<fs::path> found = entries_starting(package / "capi", "libonnxruntime.so");
  return package.empty() || found.empty() ? std::nullopt : std::optional(found.front());
}

}  // namespace

fs::path onnxruntime_library(const fs::path& named) {
  if (!named.empty()) return fs::absolute(named);
  if (const char* variable = std::getenv("ONNXFIT_ONNXRUNTIME")) return fs::absolute(variable);
  for (const fs::path& site : own_site_packages()) {
    if (const auto library = library_in(site / "onnxruntime")) return *library;
  }
  return library_in(package_of_python_on_path()).value_or("libonnxruntime.so.1");
}

std::optional<fs::path> kernels_library() {
  const fs::path own = own_folder();
  std::vector<fs::path> folders = {own, own / "kernels", own / "../kernels", own / "../lib"};
  for (const fs::path& site : own_site_packages()) folders.push_back(site / "onnxfit");
  for (const fs::path& folder : folders) {
    const fs::path library = folder / "libonnxfit_kernels.so";
    if (fs::exists(library)) return fs::canonical(library);
  }
  return std::nullopt;
}

}  // namespace onnxfit
