// `split`, and `inspect` of what it wrote, for the command line and the bindings alike.
#pragma once

#include "pipeline/pipeline.h"
#include "split/folder.h"

namespace onnxfit {

struct SplitOptions {
  std::optional<int64_t> devices;
  bool triton = false;
};

struct StagesResult {
  std::string folder;  // as the user gave it
  Manifest manifest;
  Limits limits;
  Inspection whole;  // of the stages joined, but with the bytes of the largest stage, and each one's refusals
  std::vector<std::string> warnings = {};

  // Only from `split`.
  std::string model = {};
  std::vector<RewriteRecord> rewrites = {};
  std::string ensemble = {};                           // Triton's name for the whole
  std::vector<std::vector<std::string>> trtexec = {};  // for each stage, with a TensorRT target
};

// The limits' budget is that of each stage.
StagesResult inspect_stages(const std::string& folder, const StageFiles& files, const Profile& profile,
                            const Limits& limits);

// Throws DoesNotFit or InputError, and then has written nothing.
StagesResult run_split(ModelFile source, const std::filesystem::path& folder, const Profile& profile,
                       const Limits& limits, const FitOptions& options, const SplitOptions& splitting);

}  // namespace onnxfit
