// onnxfit's commands for C++ programs: find_package(onnxfit), and link to onnxfit::onnxfit.
// docs/reference.md describes the options and the JSON. Bad input throws std::runtime_error.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace onnxfit {

// Each is written as its flag is on the command line, and may be left empty.
struct Options {
  std::string min_shapes, opt_shapes, max_shapes, shapes;
  std::string target, max_elements, memory;
  bool fp16 = false;
  bool kernels = false;
  bool reuse_data = false;
  std::vector<std::string> dims = {}, bounds = {};
  std::vector<std::string> slice_outputs = {}, drop_outputs = {};
  std::filesystem::path inputs = {};  // an .npz file
  bool stream_weights = false;
  int devices = 0;  // this and the next are for split
  bool triton = false;
  std::string max_bytes = {};
};

struct Report {
  bool ok = false;  // the model fits, or the models agree
  std::string text;
  std::string json;
};

[[gnu::visibility("default")]] Report inspect(const std::filesystem::path& model,
                                              const Options& options = {});

// Writes nothing unless the report is ok.
[[gnu::visibility("default")]] Report fit(const std::filesystem::path& model,
                                          const std::filesystem::path& output, const Options& options = {});

// Likewise. The other two take its folder in the place of a model.
[[gnu::visibility("default")]] Report split(const std::filesystem::path& model,
                                            const std::filesystem::path& folder, const Options& options);

// Uses the shapes, the memory, the inputs and the changes of outputs in the options.
[[gnu::visibility("default")]] Report verify(const std::filesystem::path& original,
                                             const std::filesystem::path& fitted,
                                             const Options& options = {});

}  // namespace onnxfit
