#include <CLI/CLI.hpp>
#include <filesystem>

#include "cli/commands.h"
#include "driver/fit.h"
#include "support/system.h"

namespace onnxfit {
namespace {

// In the reverse order that CLI11 takes them in.
std::vector<std::string> arguments_of(int argc, char** argv) {
  std::vector<std::string> arguments(std::make_reverse_iterator(argv + argc),
                                     std::make_reverse_iterator(argv + 1));
  for (std::string& argument : arguments) {
    // ONNX Runtime's provider options have no dashes.
    if (argument.starts_with("trt_profile_") && argument.find("_shapes=") != std::string::npos) {
      argument.insert(0, "--");
    }
  }
  return arguments;
}

void run(std::vector<std::string> arguments, Console& console) {
  CLI::App program(
      "Rewrites an ONNX model whose tensors are too large, so that it fits with the same results.",
      "onnxfit");
  program.set_version_flag("--version", "onnxfit " ONNXFIT_VERSION);
  program.require_subcommand(1);
  program.get_formatter()->column_width(26);
  add_inspect_command(program, console);
  add_fit_command(program, console);
  add_split_command(program, console);
  add_verify_command(program, console);
  add_bench_command(program, console);
  add_targets_command(program, console);
  program.footer(
      "Exit status: 0 fits or agrees; 1 does not fit or disagrees; 2 bad input or usage.\n"
      "'onnxfit COMMAND --help' shows a command's flags and an example.");
  console.json = std::ranges::count(arguments, "--json") > 0;  // also for errors in the other arguments
  try {
    program.parse(arguments);
  } catch (const CLI::Success& request) {
    program.exit(request);
  } catch (const CLI::ParseError& error) {
    if (program.get_subcommands().empty()) throw InputError("name a command\n\n{}", program.help());
    throw InputError("{}; see 'onnxfit {} --help'", error.what(),
                     program.get_subcommands().front()->get_name());
  }
}

}  // namespace
}  // namespace onnxfit

int main(int argc, char** argv) {
  using namespace onnxfit;
  os::prepare_program();
  Console console;
  try {
    run(arguments_of(argc, argv), console);
  } catch (const DoesNotFit& error) {
    console.fail(error.what(), ExitStatus::kNo);
  } catch (const InputError& error) {
    console.fail(error.what(), ExitStatus::kBadInput);
  } catch (const std::filesystem::filesystem_error& error) {
    console.fail(error.what(), ExitStatus::kBadInput);
  } catch (const std::bad_alloc&) {
    console.fail("out of memory", ExitStatus::kBadInput);
  } catch (const std::exception& error) {
    console.fail(std::string("this is a bug in onnxfit: ") + error.what(), ExitStatus::kBug);
  }
  return static_cast<int>(console.status);
}
