// What the user asked for, in the user's words. The command line, Python and C++ all come through here.
#pragma once

#include "pipeline/pipeline.h"
#include "profile/parse.h"
#include "verify/verify.h"

namespace onnxfit {

// What is given here takes the place of what the log says.
struct Job {
  ProfileText profile;
  std::optional<std::string> log;  // a path
  std::optional<std::string> target, max_elements, memory;
  std::optional<std::string> html;  // a path to write
};

Profile profile_of(const Job& job);

InspectResult inspect_job(ModelFile source, const Job& job);
// `inputs` are a sample on which the model's values are measured before they are converted.
FitResult fit_job(ModelFile source, const std::filesystem::path& output, const Job& job, FitOptions options,
                  const Arrays& inputs = {});
// Takes the profile and the memory from the job.
Verification verify_job(VerifySettings settings, const Job& job);

Provider parse_provider(std::string_view name);

}  // namespace onnxfit
