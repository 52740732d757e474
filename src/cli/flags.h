// The flags that several commands share.
#pragma once

#include <CLI/App.hpp>
#include <optional>
#include <string>

#include "cli/console.h"
#include "profile/parse.h"
#include "target/target.h"

namespace onnxfit {

// These must outlive the parsing of the command line.
struct ProfileFlags {
  void add_to(CLI::App& command);
  Profile profile() const { return parse_profile(text); }

  ProfileText text;
};

struct LimitFlags {
  void add_to(CLI::App& command);
  Limits limits() const;

  std::string target = "portable";
  std::optional<std::string> max_elements, memory;
};

void add_json_flag(CLI::App& command, Console& console);

}  // namespace onnxfit
