// Runs models in ONNX Runtime, whose library is loaded on first use.
#pragma once

#include <filesystem>
#include <optional>

#include "ir/graph.h"
#include "runtime/array.h"
#include "support/progress.h"

namespace onnxfit {

// ONNX Runtime refused a model or its inputs. For want of memory it is OutOfMemory instead.
class RunFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Provider { kCpu, kCuda };

struct Runtime {
  Provider provider = Provider::kCpu;
  std::filesystem::path library;  // see runtime/libraries.h
};

// Loads the library and the provider, and returns the version. Throws InputError if either is missing.
std::string start_runtime(const Runtime& runtime);

// What the provider's device has in all; kUnbounded for the CPU, or if the driver does not say.
int64_t device_bytes(const Runtime& runtime);

bool uses_kernels(const Model& model);

class Session {
 public:
  struct Options {
    Runtime runtime;
    bool kernels = false;  // registers onnxfit's kernels, if they were built
    // Allocates under MemoryCap, on the device too, and keeps float32 from being rounded to TF32.
    bool checking = false;
    bool host_arena = true;
    std::optional<int64_t> device_limit;  // of the CUDA provider's arena, in bytes
    std::string trace;  // where ONNX Runtime writes each node's time: the start of a file name
    bool optimizes = true;
  };
  struct Timing {
    double first_seconds = 0;
    std::vector<double> seconds;  // of each run after the first
    Arrays outputs;
    std::optional<int64_t> device_peak_bytes;
    std::optional<int64_t> device_used_bytes;  // the most that was in use of those
  };

  Session(const std::filesystem::path& model, const Options& options);
  // For a model made in memory. It passes through a temporary file.
  Session(const Model& model, const Options& options);
  Session(Session&&) noexcept;
  ~Session();

  // Outputs that no Array holds are left out.
  Arrays run(const Arrays& inputs, const Progress& progress = ignore_progress);
  // Inputs and outputs stay on the device while the clock runs.
  Timing time(const Arrays& inputs, int runs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onnxfit
