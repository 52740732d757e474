// Each function adds subcommands to the program. A subcommand's callback does its work.
#pragma once

#include <CLI/App.hpp>

#include "cli/console.h"

namespace onnxfit {

void add_inspect_command(CLI::App& program, Console& console);
void add_fit_command(CLI::App& program, Console& console);
void add_split_command(CLI::App& program, Console& console);
void add_verify_command(CLI::App& program, Console& console);
void add_bench_command(CLI::App& program, Console& console);
void add_targets_command(CLI::App& program, Console& console);

}  // namespace onnxfit
