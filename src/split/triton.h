// A folder of stages as a model repository of Triton Inference Server, with an ensemble that joins them.
#pragma once

#include <filesystem>
#include <map>

#include "split/manifest.h"

namespace onnxfit {

class TritonRepository {
 public:
  // The ensemble is named after the model's file.
  explicit TritonRepository(const std::filesystem::path& model);

  const std::string& ensemble() const { return ensemble_; }
  std::string stage_file(size_t stage) const;
  // The files other than the stages, by path. Throws InputError if Triton has no way to describe a port.
  std::map<std::string, std::string> files(const Manifest& manifest) const;

 private:
  std::string stage_name(size_t stage) const;

  std::string ensemble_;
};

// Triton wants an output described just as ONNX Runtime infers it, so its declaration gets all fixed sizes.
void declare_fixed_sizes(Model& stage);

}  // namespace onnxfit
