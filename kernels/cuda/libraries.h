// NVIDIA's libraries that are opened only when a model needs them.
#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>

namespace onnxfit::kernels::cuda {

class SharedLibrary {
 public:
  // Takes the version that the process has already, since that suits its provider.
  SharedLibrary(const char* name, const char* package) : name_(name) {
    for (const int flags : {RTLD_NOLOAD, 0}) {
      for (const int version : {13, 12}) {
        if (handle_ == nullptr) handle_ = dlopen(fmt::format("lib{}.so.{}", name, version).c_str(), RTLD_NOW | flags);
      }
    }
    if (handle_ == nullptr) {
      throw std::runtime_error(fmt::format(
          "this model's kernels need lib{0}.so.12 or lib{0}.so.13, and neither was found; install {1} and call "
          "onnxruntime.preload_dlls(), put CUDA's libraries on LD_LIBRARY_PATH, or run the model without onnxfit's "
          "kernel library, and it uses its fallbacks",
          name, package));
    }
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* found = dlsym(handle_, symbol);
    if (found == nullptr) throw std::runtime_error(fmt::format("lib{} has no {}; upgrade it", name_, symbol));
    return reinterpret_cast<Function*>(found);
  }

 private:
  const char* name_;
  void* handle_ = nullptr;
};

}  // namespace onnxfit::kernels::cuda

#define ONNXFIT_CALL(library, function) (library).template find<decltype(function)>(#function)
