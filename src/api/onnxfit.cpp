#include "onnxfit/onnxfit.h"

#include "api/job.h"
#include "report/report.h"
#include "runtime/npz.h"
#include "verify/report.h"

namespace onnxfit {
namespace {

Job job_of(const Options& options) {
  const auto list = [](const std::string& text) {
    return std::vector<std::string>(text.empty() ? 0 : 1, text);
  };
  const auto given = [](const std::string& text) {
    return text.empty() ? std::nullopt : std::optional(text);
  };
  return {.profile = {list(options.min_shapes), list(options.opt_shapes), list(options.max_shapes),
                      list(options.shapes)},
          .target = given(options.target),
          .max_elements = given(options.max_elements),
          .max_bytes = given(options.max_bytes),
          .memory = given(options.memory),
          .dimensions = options.dims,
          .bounds = options.bounds,
          .sliced_outputs = options.slice_outputs,
          .dropped_outputs = options.drop_outputs,
          .stream_weights = options.stream_weights};
}

Arrays inputs_of(const Options& options) {
  return options.inputs.empty() ? Arrays() : read_npz(options.inputs);
}

template <typename Write>
Report written(const Options& options, const Write& write) {
  FitOptions fitting{.kernels = options.kernels, .reuse_data = options.reuse_data};
  if (options.fp16) fitting.precision.emplace();
  try {
    const auto result = write(fitting);
    return {true, to_text(result), to_json(result)};
  } catch (const DoesNotFit& error) {
    return {false, error.what(), failure_json(error.what(), true)};
  }
}

}  // namespace

Report inspect(const std::filesystem::path& model, const Options& options) {
  if (is_folder(model)) {
    const StagesResult result = inspect_stages_job(model, job_of(options), inputs_of(options));
    return {result.whole.fits, to_text(result), to_json(result)};
  }
  const InspectResult result = inspect_job(load_model(model), job_of(options), inputs_of(options));
  return {result.inspection.fits, to_text(result), to_json(result)};
}

Report fit(const std::filesystem::path& model, const std::filesystem::path& output, const Options& options) {
  return written(options, [&](const FitOptions& fitting) {
    return fit_job(load_model(model), output, job_of(options), fitting, inputs_of(options));
  });
}

Report split(const std::filesystem::path& model, const std::filesystem::path& folder,
             const Options& options) {
  SplitOptions splitting{.triton = options.triton};
  if (options.devices != 0) splitting.devices = options.devices;
  return written(options, [&](const FitOptions& fitting) {
    return split_job(load_model(model), folder, job_of(options), fitting, splitting, inputs_of(options));
  });
}

Report verify(const std::filesystem::path& original, const std::filesystem::path& fitted,
              const Options& options) {
  const Verification result =
      verify_job({.original = original, .fitted = fitted, .inputs = inputs_of(options)}, job_of(options));
  return {result.agrees, to_text(result), to_json(result)};
}

}  // namespace onnxfit
