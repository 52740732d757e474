// Models for tests, written in ONNX's text syntax.
#pragma once

#include <filesystem>
#include <string>

#include "ir/graph.h"

namespace onnxfit {

// As in "g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }". Unless the text begins with a header in
// angle brackets, the model imports `opset` and version 1 of com.microsoft.
Model model_from_text(const std::string& text, int opset = 17);
std::string serialized_from_text(const std::string& text, int opset = 17);

// The model as it would be written.
std::string to_text(const Model& model);

// Searches every graph, and throws if there is no such value.
Value& value_named(Model& model, const std::string& name);

// A new folder, which is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace onnxfit
