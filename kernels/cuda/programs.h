// Programs on the current CUDA device. Needs no CUDA header.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "cuda/attention.h"
#include "generate/variant.h"

namespace onnxfit::kernels::cuda {

// What a run borrows from its runtime.
struct Launcher {
  void* stream = nullptr;
  std::function<void*(int64_t bytes)> scratch;  // is called once at most
  Options options = {.may_split = true};
};

// The source that a call needs on such a card, or "" if it needs none.
std::string source_of(Call& call, Path path, int capability);

// The kernels of one node.
class Runner {
 public:
  // Compiles what the usual sizes need. Other sizes may need another kernel when they first come.
  explicit Runner(const Code& code);

  void run(Call& call, const Launcher& launcher);

 private:
  const MaskKernels& kernels_for(Call& call, Path path);

  std::mutex mutex_;
  std::map<std::tuple<generate::Variant, bool, int, int>, MaskKernels> kernels_;
};

}  // namespace onnxfit::kernels::cuda
