#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.h"
#include "cli/flags.h"
#include "runtime/npz.h"
#include "verify/report.h"

namespace onnxfit {
namespace {

struct RunFlags {
  void add_to(CLI::App& command, Console& console) {
    add_profile_flags(command, job);
    add_output_flags(command, job);
    command.add_option("--inputs", inputs, "Your own inputs, saved with numpy.savez")->type_name("FILE.npz");
    command.add_option("--expect", expect, "The outputs for --inputs, as from PyTorch")
        ->type_name("FILE.npz");
    command.add_option("--provider", provider, "cpu (the default) or cuda")->type_name("NAME");
    command
        .add_option("--onnxruntime", library, "ONNX Runtime's shared library, if not the installed package's")
        ->type_name("FILE");
    add_json_flag(command, console);
  }

  template <typename Settings>
  void fill(Settings& settings) const {
    if (expect && !inputs)
      throw InputError("--expect needs --inputs: the arrays from which those outputs were computed");
    settings.runtime = {parse_provider(provider), library};
    if (inputs) settings.inputs = read_npz(*inputs);
    if (expect) settings.expected = read_npz(*expect);
  }

  Job job;
  std::optional<std::string> inputs, expect;
  std::string provider = "cpu";
  std::string library;
};

}  // namespace

void add_verify_command(CLI::App& program, Console& console) {
  CLI::App& command =
      *program.add_subcommand("verify", "Check a fitted model against its original, at full size");
  command.footer(
      "Example:\n  onnxfit verify unet.onnx unet.fit.onnx --minShapes=sample:1x4x64x64 "
      "--maxShapes=sample:2x4x128x128");
  const auto flags = std::make_shared<RunFlags>();
  const auto settings = std::make_shared<VerifySettings>();
  command.add_option("ORIGINAL", settings->original, "The model as it was exported")
      ->required()
      ->type_name("");
  command.add_option("FITTED", settings->fitted, "The model that `fit` wrote, or the folder of `split`")
      ->required()
      ->type_name("");
  command.add_option("--memory", flags->job.memory, "The most to use; by default, what is free")
      ->type_name("SIZE");
  flags->add_to(command, console);
  command.callback([flags, settings, &console] {
    flags->fill(*settings);
    settings->progress = console.progress();
    const Verification result = verify_job(*settings, flags->job);
    console.finish(console.json ? to_json(result) : to_text(result), result.agrees);
  });
}

void add_bench_command(CLI::App& program, Console& console) {
  CLI::App& command =
      *program.add_subcommand("bench", "Measure time and peak memory of models, side by side");
  command.footer(
      "Example:\n  onnxfit bench unet.onnx unet.fit.onnx --shapes=sample:2x4x64x64 --provider cuda");
  const auto flags = std::make_shared<RunFlags>();
  const auto settings = std::make_shared<BenchSettings>();
  command.add_option("MODEL", settings->models, "Models with the same inputs, or folders of stages")
      ->required()
      ->type_name("");
  command.add_option("--runs", settings->runs, "Timed runs after the first; 5 by default")
      ->check(CLI::Range(1, 1000000).description(""))
      ->type_name("N");
  command
      .add_option("--memory", flags->job.memory,
                  "Fail if the GPU's arena needs more, as a card of this size would")
      ->type_name("SIZE");
  command.add_flag("!--no-arena", settings->host_arena, "Turn off the CPU's arena");
  command.add_option("--trace", settings->trace, "Write ONNX Runtime's time for each node there")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("FOLDER");
  flags->add_to(command, console);
  command.callback([flags, settings, &console] {
    flags->fill(*settings);
    const Benchmark result = bench_job(*settings, flags->job);
    const bool any_ran =
        std::ranges::any_of(result.rows, [](const BenchRow& row) { return row.failure.empty(); });
    console.finish(console.json ? to_json(result) : to_text(result), any_ran);
  });
}

}  // namespace onnxfit
