// `inspect` and `fit` from file to file, for the command line and the bindings alike.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "driver/fit.h"
#include "driver/inspect.h"
#include "log/diagnosis.h"
#include "precision/options.h"
#include "profile/named.h"
#include "target/conformance.h"

namespace onnxfit {

struct ModelFile {
  Model model;
  std::string name;                          // for reports: the path as the user gave it
  std::vector<std::filesystem::path> files;  // the model's, then its data files; none if it came from memory
  std::shared_ptr<const Bytes> bytes;        // as it was given
  std::vector<RewriteRecord> changes = {};   // made to its outputs since
};

ModelFile load_model(const std::filesystem::path& path);
ModelFile model_in_memory(std::string serialized);

struct InspectResult {
  std::string model;  // ModelFile::name
  Profile profile;
  Limits limits;
  Inspection inspection;
  std::vector<std::string> warnings;
  std::optional<Diagnosis> diagnosis;  // of a log
  OutputChanges outputs;
};

InspectResult run_inspect(ModelFile& source, const Profile& profile, const Limits& limits,
                          Detail detail = Detail::kLargestFitting);

struct FitOptions {
  bool kernels = false;
  bool exact_only = false;
  bool attention_operator = false;  // allows Target::attention_on_request
  bool reuse_data = false;
  bool external_data = false;
  Detail detail = Detail::kProfile;  // of the inspections before and after
  bool builder_float16 = false;      // the trtexec command lets TensorRT lower precision
  std::optional<PrecisionOptions> precision;
  Debugging debugging;
  Progress progress = ignore_progress;
};

struct FitResult {
  std::string model;
  Profile profile;
  Limits limits;
  Inspection before;
  Inspection after;  // of the written file, read back; it fits unless a model was only converted, or the run
                     // stopped early
  std::vector<RewriteRecord> rewrites;
  std::vector<PlanPoint> plans;
  double estimated_seconds = 0;              // at the opt shape, by the target's rates
  std::vector<std::filesystem::path> files;  // those written: the model's, then its data file if it has one
  std::vector<std::string> warnings;
  std::vector<std::string> trtexec;    // the words of the command that builds it, for a TensorRT target
  std::optional<Diagnosis> diagnosis;  // of a log
};

// Throws DoesNotFit or InputError, and then has written nothing. `before_commit` may still throw to stop it.
FitResult run_fit(
    ModelFile source, const std::filesystem::path& output, const Profile& profile, const Limits& limits,
    const FitOptions& options, const std::function<void(FitResult&)>& before_commit = [](FitResult&) {});

}  // namespace onnxfit
