// What a folder of stages says of itself. docs/large-models.md describes the file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "profile/profile.h"
#include "split/stages.h"

namespace onnxfit {

inline constexpr const char* kManifestName = "manifest.json";

// An input or output of a stage.
struct Port {
  std::string name;
  DataType type = DataType::kUndefined;
  std::optional<std::vector<int64_t>> dims;  // -1 where dynamic
  bool has_default = false;
};

struct StageSummary {
  std::string file;  // within the folder
  bool calls_kernels = false;
  // The rest are not read back: they are for people and other programs.
  std::vector<Port> inputs = {}, outputs = {};
  Profile profile = {};  // of its own inputs
  int64_t weight_bytes = 0, peak_bytes = 0, runtime_bytes = 0;
  int64_t received_bytes = 0;  // from other stages, at the opt shapes
  double seconds = 0;          // estimated there
};

struct Manifest {
  Interface interface;
  std::vector<StageSummary> stages;
  std::vector<std::string> files;  // all others in the folder
  std::string target;
  std::string provider;  // "cpu", "cuda" or "tensorrt"
  std::optional<int64_t> memory, max_elements, max_bytes;
  Profile profile;
};

std::string manifest_text(const Manifest& manifest);
// Throws InputError.
Manifest read_manifest(const std::filesystem::path& folder);

}  // namespace onnxfit
