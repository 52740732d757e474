#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.h"
#include "cli/flags.h"
#include "report/report.h"

namespace onnxfit {
namespace {

struct ModelFlags {
  void add_to(CLI::App& command, Console& console) {
    command.add_option("MODEL", model, "The .onnx file")->required()->type_name("");
    profile.add_to(command);
    limits.add_to(command);
    add_json_flag(command, console);
  }

  std::string model;
  ProfileFlags profile;
  LimitFlags limits;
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
  PrecisionFlags precision;
  std::string output;
  FitOptions options;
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
  command.callback([flags, &console] {
    const Profile profile = flags->profile.profile();
    const Limits limits = flags->limits.limits();
    ModelFile source = load_model(flags->model);
    const InspectResult result = run_inspect(source, profile, limits);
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
  flags->precision.add_to(command);
  command.add_flag("--kernels", options.kernels, "Call onnxfit's own attention kernel, with a fallback");
  command.add_flag("--attention-operator", options.attention_operator,
                   "Use the Attention operator of opset 23, for TensorRT 10.14 and later");
  command.add_flag("--exact-only", options.exact_only,
                   "Allow only rewrites that keep the order of every sum");
  command.add_flag("--reuse-data", options.reuse_data,
                   "Refer to the input's data file instead of copying it");
  command.add_flag("--external-data", options.external_data, "Put the weights in OUT.data even below 2 GB");
  command.callback([flags, &console] {
    const Profile profile = flags->profile.profile();
    const Limits limits = flags->limits.limits();
    flags->options.precision = flags->precision.precision();
    flags->options.progress = console.progress();
    show(console, run_fit(load_model(flags->model), flags->output, profile, limits, flags->options), true);
  });
}

}  // namespace onnxfit
