// Time and peak memory of several models on the same inputs.
#pragma once

#include "profile/named.h"
#include "runtime/session.h"

namespace onnxfit {

struct BenchSettings {
  std::vector<std::filesystem::path> models;
  Profile profile;  // they run at its opt shapes
  Runtime runtime;
  int runs = 5;
  bool host_arena = true;
  std::optional<int64_t> device_limit;
  Arrays inputs;          // instead of generated ones
  Arrays expected;        // what outputs are compared with, instead of the first model's
  std::string trace;      // a folder for ONNX Runtime's traces
  OutputChanges outputs;  // that some of the models have
};

struct BenchRow {
  std::filesystem::path model;
  std::string failure;       // why it cannot run; then the rest is unset
  double seconds = 0;        // the median
  double first_seconds = 0;  // of the run before those, in which a runtime chooses its kernels
  int64_t peak_bytes = 0;    // with the weights: resident beyond the idle runtime, or in the device's arena
  int64_t used_bytes = 0;    // the most of that arena that was in use at once
  std::optional<double> error;        // the largest relative RMS difference of an output; infinite for NaN
  std::vector<BenchRow> stages = {};  // of a folder, whose times are their sums and whose peak is the largest
};

struct Benchmark {
  InputShapes shapes;
  std::vector<BenchRow> rows;
};

// Each model runs in a child process, so that a crash is only a row. Call it before any thread starts.
Benchmark bench(const BenchSettings& settings);

}  // namespace onnxfit
