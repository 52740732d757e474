// What the user asked for, in the user's words. The command line, Python and C++ all come through here.
#pragma once

#include "profile/parse.h"
#include "split/split.h"
#include "verify/bench.h"
#include "verify/verify.h"

namespace onnxfit {

// What is given here takes the place of what the log says.
struct Job {
  ProfileText profile;
  std::optional<std::string> log;  // a path
  std::optional<std::string> target, max_elements, max_bytes, memory;
  std::optional<std::string> html;  // a path to write
  std::vector<std::string> dimensions = {}, bounds = {};
  std::vector<std::string> sliced_outputs = {}, dropped_outputs = {};
  bool stream_weights = false;
};

// `inputs` are a sample. It gives the shapes and the bounds that the job leaves out, and the model's values
// are measured on it before they are converted.
InspectResult inspect_job(ModelFile source, const Job& job, const Arrays& inputs = {});
FitResult fit_job(ModelFile source, const std::filesystem::path& output, const Job& job, FitOptions options,
                  const Arrays& inputs = {});
StagesResult split_job(ModelFile source, const std::filesystem::path& folder, const Job& job,
                       FitOptions options, const SplitOptions& splitting, const Arrays& inputs = {});
// For a folder that `split` wrote. Its manifest gives what the job leaves out, here and to the next two.
StagesResult inspect_stages_job(const std::filesystem::path& folder, Job job, const Arrays& inputs = {});
// These take the profile, the memory and the changes of outputs from the job.
Verification verify_job(VerifySettings settings, const Job& job);
Benchmark bench_job(BenchSettings settings, const Job& job);

Provider parse_provider(std::string_view name);

}  // namespace onnxfit
