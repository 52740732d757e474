#include "cli/flags.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

namespace onnxfit {
namespace {

constexpr auto kProfileGroup =
    "Profile, as for trtexec (NAME:1x3x64x64,...) or Polygraphy (--trt-max-shapes)";

CLI::Option* add_list(CLI::App& command, const std::string& names, std::vector<std::string>& lists,
                      const std::string& help) {
  const auto take = [&lists](const CLI::results_t& values) {
    lists.insert(lists.end(), values.begin(), values.end());
    return true;
  };
  return command.add_option(names, take, help)->type_name("SHAPES")->take_all()->group(kProfileGroup);
}

void add_end(CLI::App& command, const std::string& end, std::vector<std::string>& lists,
             const std::string& help) {
  add_list(command, fmt::format("--{}Shapes", end), lists, help);
  add_list(command, fmt::format("--{0}-shapes,--trt_profile_{0}_shapes", end), lists, "")->group("");
  add_list(command, fmt::format("--trt-{}-shapes", end), lists, "")
      ->expected(1, -1)
      ->allow_extra_args()
      ->group("");
}

CLI::Option* add_repeated(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                          const std::string& help) {
  // CLI11 would split a value in brackets.
  return command
      .add_option(
          name,
          [&values](const CLI::results_t& given) {
            values = given;
            return true;
          },
          help)
      ->take_all();
}

}  // namespace

void add_profile_flags(CLI::App& command, Job& job) {
  ProfileText& text = job.profile;
  add_end(command, "min", text.min, "The smallest shapes");
  add_end(command, "opt", text.opt, "The usual shapes, for which costs are weighed");
  add_end(command, "max", text.max, "The largest shapes");
  add_list(command, "--shapes", text.shapes, "One shape for each input");
  add_repeated(command, "--dim", job.dimensions,
               "A dimension of the inputs by its name: batch=1:64 or tokens=512")
      ->type_name("NAME=SIZES")
      ->group(kProfileGroup);
  add_repeated(command, "--bound", job.bounds,
               "The most that a size which depends on data can be; inspect names them")
      ->type_name("NAME=N")
      ->group(kProfileGroup);
  command.add_option("--from-log", job.log, "Take these from a failed build's log, and explain the failure")
      ->type_name("FILE")
      ->group(kProfileGroup);
  // Several profiles become the one that covers them, so their numbers do not matter.
  command.add_option("--profile")->check(CLI::NonNegativeNumber)->take_all()->group("");
}

void add_output_flags(CLI::App& command, Job& job) {
  constexpr auto kGroup = "Changes of the outputs";
  add_repeated(command, "--slice-output", job.sliced_outputs,
               "Keep only a part of an output, as in 'logits[:,-1:]'")
      ->type_name("PART")
      ->group(kGroup);
  add_repeated(command, "--drop-output", job.dropped_outputs, "Leave out an output; * matches any text")
      ->type_name("NAME")
      ->group(kGroup);
}

void add_limit_flags(CLI::App& command, Job& job) {
  command
      .add_option("--target", job.target,
                  "portable (the default), tensorrt, tensorrt-X.Y, ort-cpu, ort-cpu-arm, ort-cuda, "
                  "ort-tensorrt, ort-wasm, ort-webgpu, or a target file")
      ->type_name("NAME")
      ->group("Limits");
  command
      .add_option("--max-elements", job.max_elements,
                  "For every computed tensor; replaces the target's limit")
      ->type_name("N")
      ->group("Limits");
  command
      .add_option("--max-bytes", job.max_bytes,
                  "For every tensor and weight, as in 256MiB; replaces the target's limit")
      ->type_name("SIZE")
      ->group("Limits");
  command.add_option("--memory", job.memory, "All that the runtime may take, as in 8GiB; for fit also min")
      ->type_name("SIZE")
      ->group("Limits");
}

void add_json_flag(CLI::App& command, Console& console) {
  command.add_flag("--json", console.json, "Print one JSON object and nothing else");
}

}  // namespace onnxfit
