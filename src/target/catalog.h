// Targets by name, and target files.
#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace onnxfit {

// A built-in name, `tensorrt-X.Y` for any version from 8.5, or the path of a target file.
// Throws InputError for anything else.
Target find_target(const std::string& name_or_file);

// The same target as a complete target file.
std::string target_file_text(const std::string& name_or_file);

// Of TensorRT, only the versions at which the rules change.
std::vector<std::string> builtin_target_names();

}  // namespace onnxfit
