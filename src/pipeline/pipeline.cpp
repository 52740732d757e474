#include "pipeline/pipeline.h"

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/inference.h"
#include "analysis/least_shapes.h"
#include "io/read.h"
#include "io/write.h"
#include "lower/device_gaps.h"
#include "ops/operator.h"
#include "pipeline/advice.h"
#include "pipeline/checks.h"
#include "pipeline/trtexec.h"
#include "profile/parse.h"
#include "support/units.h"

namespace onnxfit {
namespace {

void warn_of_slow_start(const Model& model, FitResult& result) {
  constexpr int64_t kManyConvolutions = 1000;
  if (std::ranges::count(result.rewrites, "tiles", &RewriteRecord::kind) == 0) return;
  int64_t convolutions = 0;
  for (const Graph* graph : all_graphs(model.graph()))
    convolutions += std::ranges::count_if(
        graph->nodes, [](const Node* node) { return has_trait(node, Operator::kPrepared); });
  if (convolutions <= kManyConvolutions) return;
  result.warnings.push_back(fmt::format(
      "the fitted model has {} convolutions, so its first run on a GPU may take minutes; "
      "higher limits give fewer{}",
      format_count(convolutions),
      result.limits.target.loops_from_nodes == 0 ? ", and so do the Loops of --target ort-cuda" : ""));
}

// While it loads a model, ONNX Runtime copies a subgraph several times, with all weights that are inside it.
bool has_heavy_loops(const std::vector<RewriteRecord>& rewrites) {
  constexpr int64_t kHeavyBytes = 1 << 20;
  int64_t bytes = 0;
  for (const RewriteRecord& rewrite : rewrites) bytes += rewrite.loop_weight_bytes;
  return bytes >= kHeavyBytes;
}

Fitted rewrite(ModelFile& source, const Profile& given, const FitResult& result, const FitOptions& options) {
  try {
    return fit_model(source.model, settings_for(source, result.profile, result.limits, options));
  } catch (const DoesNotFit& error) {
    std::string message = error.what();
    if (result.profile.min != given.min) {
      message += fmt::format("{} With no --minShapes, that is for all shapes from {}; larger ones may fit",
                             message.ends_with('.') ? "" : ".", format_shapes(result.profile.min));
    }
    // An output that is large only by a loose bound need not be given up.
    std::string advice =
        advice_on_loose_bounds(result.before, loosely_bounded_sizes(source.model, result.profile));
    if (advice.empty()) advice = advice_on_outputs(result.before, result.limits);
    throw DoesNotFit(advice.empty() ? message : message + "\n" + advice);
  }
}

void warn_of_the_host(Model& model, FitResult& result) {
  if (result.limits.target.device_gaps.absent.empty()) return;
  const std::vector<std::string> nodes =
      left_to_the_host(model, infer(model, result.profile), result.limits.target);
  if (nodes.empty()) return;
  result.warnings.push_back(
      fmt::format("in {}, {}, so a large tensor is copied to the host{}; export it in other operators",
                  result.limits.target.name, nodes.front(),
                  nodes.size() > 1 ? fmt::format(", as for {} more", nodes.size() - 1) : ""));
}

void warn_of_data_file(FitResult& result) {
  if (result.files.size() < 2 || result.limits.target.runtime.opens_data_files) return;
  result.warnings.push_back(
      fmt::format("in {}, a session does not find its data file; name it in the option externalData",
                  result.limits.target.name));
}

// What the budget leaves for the weights, unless all of them fit.
std::optional<int64_t> resident_bytes(Model& model, const FitResult& result) {
  Limits limits = result.limits;
  if (!std::exchange(limits.target.runtime.streams_weights, false) ||
      inspect_model(model, result.profile, limits, Detail::kProfile).runtime_bytes <= limits.memory)
    return std::nullopt;
  // To TensorRT 10.0, a budget of 0 means no streaming.
  return std::max<int64_t>(limits.memory.value_or(0) - result.after.runtime_bytes, 1);
}

void warn_of_one_shape(const Model& model, FitResult& result) {
  const Profile& profile = result.profile;
  const auto is_dynamic = [](const Value* input) {
    return input->fact.shape && !constant_dims(input->shape());
  };
  if (!profile.open_below.empty() && profile.min == profile.max && !result.rewrites.empty() &&
      std::ranges::any_of(model.graph().inputs, is_dynamic))
    result.warnings.emplace_back(
        "no smaller shapes were found at which the model runs; give them with --minShapes");
}

}  // namespace

ModelFile load_model(const std::filesystem::path& path) {
  ModelFile source{.name = path.string()};
  source.model = read_model(path, &source.files);
  source.bytes = std::make_shared<FileBytes>(source.files.front());
  return source;
}

ModelFile model_in_memory(std::string serialized) {
  std::shared_ptr<const Bytes> bytes = bytes_in_memory(std::move(serialized));
  return {parse_model(bytes), "model", {}, bytes};
}

InspectResult run_inspect(ModelFile& source, const Profile& given, const Limits& limits, Detail detail) {
  const Profile profile = with_least_shapes(source.model, given);
  InspectResult result{source.name, profile, limits, inspect_model(source.model, profile, limits, detail)};
  warn_of_declared_sizes(result.inspection, result.warnings);
  return result;
}

FitResult run_fit(ModelFile source, const std::filesystem::path& output, const Profile& given,
                  const Limits& limits, const FitOptions& options,
                  const std::function<void(FitResult&)>& before_commit) {
  check_options(options, limits.target);
  require_distinct(output, source.files);
  { const OutputFile probe(output); }  // a path that cannot be written fails before the work, not after it

  if (options.attention_operator && source.model.opset() < FusedAttention::kOpsetOfStandard)
    source.model = upgraded(source.model, FusedAttention::kOpsetOfStandard);
  const Profile profile = with_least_shapes(source.model, given);
  FitResult result{source.name, profile, limits,
                   inspect_model(source.model, profile, limits, options.detail)};
  if (options.attention_operator && source.model.opset() < FusedAttention::kOpsetOfStandard) {
    result.warnings.push_back(
        fmt::format("--attention-operator needs opset {}, and the model stays at {}, since ONNX Runtime has "
                    "no later kernel "
                    "for one of its operators, or may not load its int8 there",
                    FusedAttention::kOpsetOfStandard, source.model.opset()));
  }
  // Without a profile or a limit, there is nothing to promise about sizes.
  const bool only_converts = options.precision && !result.before.unknown.empty() && profile.max.empty() &&
                             !limits.max_elements && !limits.max_bytes && !limits.has_budget();
  if (!only_converts) require_sizes(source.model, result.before, profile, limits);
  Fitted fitted = rewrite(source, given, result, options);
  result.rewrites = std::move(fitted.rewrites);
  result.plans = std::move(fitted.plans);
  result.estimated_seconds = fitted.seconds;
  result.limits.memory = limits.usable(fitted.memory);
  const bool calls_kernel = !source.model.functions.empty();

  StagedModel staged(source.model, output,
                     {options.external_data || fitted.needs_external_data || has_heavy_loops(result.rewrites),
                      options.reuse_data, source.files, options.progress});
  source.model = staged.read_back();
  result.after = inspect_model(source.model, profile, result.limits, options.detail);
  if (!options.debugging.stop_after) require_loadable(result.after, limits.target);
  if (!only_converts && !options.debugging.stop_after)
    require_fit(result.after, result.before, result.limits);
  result.files = staged.files();
  require_valid(*staged.bytes(), *source.bytes, result.warnings);
  if (only_converts) {
    result.warnings.emplace_back("the model was converted but not fitted; give --maxShapes to fit it too");
  }
  warn_of_declared_sizes(result.after, result.warnings);
  warn_of_slow_start(source.model, result);
  warn_of_the_host(source.model, result);
  warn_of_one_shape(source.model, result);
  warn_of_data_file(result);
  result.rewrites.insert(result.rewrites.begin(), source.changes.begin(), source.changes.end());
  if (const auto& version = limits.target.tensorrt) {
    result.trtexec =
        trtexec_command(source.model, output, given, *version,
                        {calls_kernel, options.builder_float16, resident_bytes(source.model, result)});
  }
  before_commit(result);
  staged.commit();
  result.files = staged.files();
  result.warnings.insert(result.warnings.begin(), staged.warnings().begin(), staged.warnings().end());
  return result;
}

}  // namespace onnxfit
