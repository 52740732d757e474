#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.h"
#include "cli/flags.h"
#include "report/report.h"
#include "runtime/npz.h"
#include "target/catalog.h"

namespace onnxfit {
namespace {

struct ModelFlags {
  void add_to(CLI::App& command, Console& console) {
    command.add_option("MODEL", model, "The .onnx file")->required()->type_name("");
    add_profile_flags(command, job);
    add_limit_flags(command, job);
    add_output_flags(command, job);
    command
        .add_option(
            "--inputs", inputs,
            "A sample, saved with numpy.savez. It gives shapes and bounds, and shows what --fp16 may convert")
        ->type_name("FILE.npz");
    add_json_flag(command, console);
  }

  void add_for_one_file(CLI::App& command) {
    command
        .add_flag("--stream-weights", job.stream_weights,
                  "Let weights stay outside --memory until they are read")
        ->group("Limits");
    command.add_option("--html", job.html, "Also write a page that shows where the memory goes")
        ->type_name("FILE");
  }

  Arrays sample() const { return inputs ? read_npz(*inputs) : Arrays(); }

  std::string model;
  std::optional<std::string> inputs;
  Job job;
};

struct PrecisionFlags {
  void add_to(CLI::App& command) {
    CLI::Option* half = command.add_flag("--fp16", fp16, "Compute in float16 wherever that is safe");
    for (CLI::Option* option :
         {half, command.add_flag("--bf16", bf16, "Likewise in bfloat16")->excludes(half),
          command.add_flag("--convert-io", options.convert_io, "Convert the inputs and outputs too"),
          command
              .add_option("--keep-nodes", options.keep_nodes,
                          "Nodes that stay in float32; * matches any text")
              ->delimiter(',')
              ->allow_extra_args(false)
              ->type_name("NAME,"),
          command.add_option("--keep-ops", options.keep_ops, "Operator types that stay in float32")
              ->delimiter(',')
              ->allow_extra_args(false)
              ->type_name("OP,")}) {
      option->group("Precision");
    }
  }

  std::optional<PrecisionOptions> precision() const {
    if (fp16 || bf16)
      return PrecisionOptions{fp16 ? DataType::kFloat16 : DataType::kBfloat16, options.convert_io,
                              options.keep_nodes, options.keep_ops};
    if (options.convert_io || !options.keep_nodes.empty() || !options.keep_ops.empty()) {
      throw InputError("--convert-io, --keep-nodes and --keep-ops need --fp16 or --bf16");
    }
    return std::nullopt;
  }

  bool fp16 = false, bf16 = false;
  PrecisionOptions options;
};

struct FitFlags : ModelFlags {
  void add_rewrites(CLI::App& command) {
    precision.add_to(command);
    command.add_flag("--kernels", options.kernels, "Call onnxfit's own kernels, each with a fallback");
    command.add_flag("--exact-only", options.exact_only,
                     "Allow only rewrites that keep the order of every sum");
  }

  FitOptions chosen(Console& console) {
    options.precision = precision.precision();
    options.progress = console.progress();
    options.debugging.dump = [&](const std::string& text) { console.note(text); };
    return options;
  }

  PrecisionFlags precision;
  std::string output;
  FitOptions options;
  SplitOptions splitting;
};

template <typename Result>
void show(Console& console, const Result& result, bool yes) {
  console.warn(result.warnings);
  console.finish(console.json ? to_json(result) : to_text(result), yes);
}

}  // namespace

void add_inspect_command(CLI::App& program, Console& console) {
  CLI::App& command =
      *program.add_subcommand("inspect", "Show which tensors are too large, and the peak memory");
  command.footer("Example:\n  onnxfit inspect unet.onnx --maxShapes=sample:2x4x128x128 --memory 8GiB");
  const auto flags = std::make_shared<ModelFlags>();
  flags->add_to(command, console);
  flags->add_for_one_file(command);
  command.get_option("MODEL")->description("The .onnx file, or a folder that `split` wrote");
  command.callback([flags, &console] {
    if (is_folder(flags->model)) {
      const StagesResult result = inspect_stages_job(flags->model, flags->job, flags->sample());
      return show(console, result, result.whole.fits);
    }
    const InspectResult result = inspect_job(load_model(flags->model), flags->job, flags->sample());
    show(console, result, result.inspection.fits);
  });
}

void add_fit_command(CLI::App& program, Console& console) {
  CLI::App& command = *program.add_subcommand("fit", "Rewrite a model so that it keeps the limits");
  command.footer(
      "Example:\n  onnxfit fit unet.onnx -o unet.fit.onnx --target tensorrt-10.3 \\\n"
      "    --minShapes=sample:1x4x64x64 --optShapes=sample:2x4x64x64 --maxShapes=sample:2x4x128x128");
  const auto flags = std::make_shared<FitFlags>();
  FitOptions& options = flags->options;
  command.add_option("-o,--output", flags->output, "Where to write the model")->required()->type_name("OUT");
  flags->add_to(command, console);
  flags->add_for_one_file(command);
  flags->add_rewrites(command);
  command.add_flag("--attention-operator", options.attention_operator,
                   "Use the Attention operator of opset 23, for TensorRT 10.14 and later");
  command.add_flag("--reuse-data", options.reuse_data,
                   "Refer to the input's data file instead of copying it");
  command.add_flag("--external-data", options.external_data, "Put the weights in OUT.data even below 2 GB");
  command
      .add_option("--dump-after", options.debugging.dump_after,
                  "Print the graph after this pass, or after all")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("PASS,")
      ->group("Debugging");
  command
      .add_option("--stop-after", options.debugging.stop_after,
                  "Make only the first N rewrites, and write the result")
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("N")
      ->group("Debugging");
  command.callback([flags, &console] {
    const FitOptions chosen = flags->chosen(console);
    const Arrays inputs = flags->sample();
    const FitResult result = fit_job(load_model(flags->model), flags->output, flags->job, chosen, inputs);
    show(console, result, result.after.fits || !chosen.debugging.stop_after);
  });
}

void add_split_command(CLI::App& program, Console& console) {
  CLI::App& command = *program.add_subcommand("split", "Cut a model into stages, one for each device");
  command.footer(
      "Example:\n  onnxfit split unet.onnx -o stages --target ort-cuda --memory 8GiB --devices 4 \\\n"
      "    --maxShapes=sample:2x4x128x128");
  const auto flags = std::make_shared<FitFlags>();
  command.add_option("-o,--output", flags->output, "The folder to write")->required()->type_name("DIR");
  flags->add_to(command, console);
  command.get_option("--memory")
      ->description("All that each stage may take, as in 8GiB; with --devices also min");
  command.add_option("--devices", flags->splitting.devices, "The number of stages; by default as few as fit")
      ->type_name("N")
      ->group("Limits");
  command.add_flag("--triton", flags->splitting.triton, "Write the folder as a Triton model repository");
  flags->add_rewrites(command);
  command.callback([flags, &console] {
    const FitOptions chosen = flags->chosen(console);
    const Arrays inputs = flags->sample();
    show(console,
         split_job(load_model(flags->model), flags->output, flags->job, chosen, flags->splitting, inputs),
         true);
  });
}

void add_targets_command(CLI::App& program, Console& console) {
  CLI::App& command =
      *program.add_subcommand("targets", "List the targets, or print one's rules as a target file");
  command.footer("Example:\n  onnxfit targets tensorrt-10.3 > mine.json");
  const auto name = std::make_shared<std::string>();
  command.add_option("NAME", *name, "A target, or a target file")->type_name("");
  command.callback([name, &console] {
    console.finish(
        name->empty() ? fmt::format("{}", fmt::join(builtin_target_names(), "\n")) : target_file_text(*name),
        true);
  });
}

}  // namespace onnxfit
