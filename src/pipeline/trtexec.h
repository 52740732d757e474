// The command that builds an engine from a model.
#pragma once

#include <filesystem>

#include "ir/graph.h"
#include "profile/profile.h"
#include "target/target.h"

namespace onnxfit {

struct EngineOptions {
  bool plugin = false;                                   // the model calls onnxfit's kernel
  bool float16 = false;                                  // the builder may lower precision
  std::optional<int64_t> resident_bytes = std::nullopt;  // of the weights, if the others are streamed
};

// Its words, not yet quoted for a shell. Needs the model's facts.
std::vector<std::string> trtexec_command(const Model& model, const std::filesystem::path& path,
                                         const Profile& profile, const TensorRt& version,
                                         const EngineOptions& options);

}  // namespace onnxfit
