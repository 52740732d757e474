// What `fit` and `split` do before their work, and with what they have written. These throw InputError or
// DoesNotFit.
#pragma once

#include "pipeline/pipeline.h"

namespace onnxfit {

void check_options(const FitOptions& options, const Target& target);
FitSettings settings_for(const ModelFile& source, const Profile& profile, const Limits& limits,
                         const FitOptions& options);
// Of the inputs and outputs.
void require_sizes(const Model& model, const Inspection& before, const Profile& profile,
                   const Limits& limits);

// The planner works on the model in memory; these are the checks on what was really written.
void require_loadable(const Inspection& after, const Target& target);
void require_fit(const Inspection& after, const Inspection& before, const Limits& limits);
// A fault that the original has too is a warning. Any other would be our own doing.
void require_valid(const Bytes& written, const Bytes& original, std::vector<std::string>& warnings);
void warn_of_declared_sizes(const Inspection& inspection, std::vector<std::string>& warnings);

}  // namespace onnxfit
