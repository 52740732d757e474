// The flags that several commands share.
#pragma once

#include <CLI/App.hpp>

#include "api/job.h"
#include "cli/console.h"

namespace onnxfit {

// The job must outlive the parsing of the command line.
void add_profile_flags(CLI::App& command, Job& job);
void add_output_flags(CLI::App& command, Job& job);
void add_limit_flags(CLI::App& command, Job& job);
void add_json_flag(CLI::App& command, Console& console);

}  // namespace onnxfit
