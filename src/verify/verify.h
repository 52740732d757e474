// Whether a fitted model computes what its original does, on a machine where the original may not run.
#pragma once

#include "profile/named.h"
#include "runtime/session.h"

namespace onnxfit {

struct VerifySettings {
  std::filesystem::path original, fitted;
  Profile profile;
  std::optional<int64_t> memory;  // by default, what is free
  Runtime runtime;
  Arrays inputs;    // the user's own; with no profile, the only ones tried
  Arrays expected;  // the outputs for `inputs`, from elsewhere
  Progress progress = ignore_progress;
  OutputChanges outputs = {};  // those that `fit` made
};

struct Check {
  std::string kind;   // "whole model", "float16 range", "regions" or "expected outputs"
  std::string label;  // of the shapes: "min", "awkward", "largest", "max" or "given"
  InputShapes shapes;
  bool agrees = true;
  std::string finding;  // on the tensor that differs most
  std::string region;   // if they disagree: the result of the first region that diverges, where it was found
};

struct Verification {
  bool agrees = true;
  std::string runtime;        // "ONNX Runtime 1.24.2 on the CPU"
  std::vector<Check> checks;  // they end with the first that disagrees
  std::vector<std::string> not_checked;
};

// Throws InputError if the models cannot be compared, or if no disagreement was found but nothing could be
// checked at the max shapes.
Verification verify(const VerifySettings& settings);

}  // namespace onnxfit
