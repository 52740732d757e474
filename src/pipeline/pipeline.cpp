#include "pipeline/pipeline.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/least_shapes.h"
#include "io/onnx_checker.h"
#include "io/read.h"
#include "io/write.h"
#include "ops/operator.h"
#include "pipeline/advice.h"
#include "pipeline/trtexec.h"
#include "profile/parse.h"
#include "support/units.h"

namespace onnxfit {
namespace {

void warn_of_declared_sizes(const Inspection& inspection, std::vector<std::string>& warnings) {
  if (inspection.declared.empty()) return;
  warnings.push_back(fmt::format(
      "the size of '{}'{} is taken from the file, unchecked, because onnxfit cannot infer it",
      inspection.declared.front(),
      inspection.declared.size() > 1 ? fmt::format(" and {} more", inspection.declared.size() - 1) : ""));
}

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

void check_options(const FitOptions& options, const Target& target) {
  if (options.exact_only && options.precision) {
    throw InputError("--exact-only forbids the change of precision that --fp16 or --bf16 asks for; drop one");
  }
  if (options.attention_operator && target.attention_on_request.empty()) {
    throw InputError("the target '{}' has no use for --attention-operator; try --target tensorrt",
                     target.name);
  }
  if (options.kernels && target.tensorrt && !target.tensorrt->local_functions) {
    throw InputError("--kernels needs TensorRT 10 or later, not the target '{}'; drop the flag", target.name);
  }
}

FitSettings settings_for(const ModelFile& source, const Profile& profile, const Limits& limits,
                         const FitOptions& options) {
  FitSettings settings{
      profile,           limits,          options.kernels, options.exact_only, options.precision,
      options.debugging, options.progress};
  for (const RewriteRecord& change : source.changes) {
    if (!change.tensor.empty()) settings.sliced.push_back(change.tensor);
  }
  if (options.attention_operator) {
    std::vector<FusedAttention>& forms = settings.limits.target.attention;
    const std::vector<FusedAttention>& requested = limits.target.attention_on_request;
    forms.insert(forms.begin(), requested.begin(), requested.end());
  }
  return settings;
}

DoesNotFit unknown_size(const Inspection& inspection, const Inspection& original) {
  std::string cause;
  if (!inspection.opaque.empty())
    cause = fmt::format(" ({} {})", inspection.opaque.front().node, inspection.opaque.front().reason);
  std::string advice = advice_on_bounds(original);
  if (advice.empty() || !cause.empty())
    advice = "declare its shape in the model's value_info" + (advice.empty() ? "" : ", or " + advice);
  return DoesNotFit(fmt::format("the size of '{}' is unknown{}, so no limit can be promised for it; {}",
                                inspection.unknown.front(), cause, advice));
}

void require_loadable(const FitResult& result) {
  if (result.after.refusals.empty()) return;
  const Refusal& refusal = result.after.refusals.front();
  throw DoesNotFit(
      fmt::format("in {}, {}; {}", result.limits.target.name, to_string(refusal), refusal.advice));
}

// The planner works on the model in memory; this is the check on what was really written.
void require_fit(const FitResult& result) {
  const Inspection& after = result.after;
  if (after.fits) return;
  if (!after.oversize.empty()) {
    const TensorSize& tensor = after.oversize.front();
    throw DoesNotFit(fmt::format("after rewriting, {} '{}' still has {} elements, over the limit of {}",
                                 tensor.op, tensor.name, format_count(tensor.elements),
                                 format_count(tensor.limit)));
  }
  if (!after.unknown.empty()) throw unknown_size(after, result.before);
  throw DoesNotFit(fmt::format("after rewriting, the runtime would still take {}, over the budget of {}",
                               format_bytes(after.runtime_bytes),
                               format_bytes(result.limits.memory.value_or(0))));
}

// A fault that the original has too is a warning. Any other would be our own doing.
void require_valid(const Bytes& written, const Bytes& original, FitResult& result) {
  const std::optional<std::string> fault = onnx_checker_fault(written);
  if (!fault) return;
  if (!onnx_checker_fault(original))
    throw InternalError("ONNX's checker refuses the rewritten model: {}", *fault);
  result.warnings.push_back("ONNX's checker refuses this model, as it does the original: " + *fault);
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
  const auto& inputs = result.before.unprofiled_inputs;
  // Without a profile or a limit, there is nothing to promise about sizes.
  const bool only_converts = options.precision && !result.before.unknown.empty() && profile.max.empty() &&
                             !limits.max_elements && !limits.has_budget();
  if (!inputs.empty() && !only_converts) {
    constexpr size_t kShown = 8;
    const std::string by_name = advice_on_dimensions(profile);
    throw InputError(
        "these inputs are dynamic but have no shape: '{}'{}; give their largest with "
        "--maxShapes={}:AxBx...{}",
        fmt::join(std::span(inputs).first(std::min(inputs.size(), kShown)), "', '"),
        inputs.size() > kShown ? " and more" : "", inputs.front(),
        by_name.empty() ? "" : ", or add " + by_name);
  }
  // No rewrite gives an output a size, so there is no use in planning.
  for (const Value* value : source.model.graph().outputs) {
    if (!only_converts && std::ranges::count(result.before.unknown, value->name) > 0)
      throw unknown_size(result.before, result.before);
  }
  Fitted fitted = rewrite(source, given, result, options);
  result.rewrites = std::move(fitted.rewrites);
  result.plans = std::move(fitted.plans);
  result.estimated_seconds = fitted.seconds;
  result.limits.memory = fitted.memory;
  const bool calls_kernel = !source.model.functions.empty();

  StagedModel staged(source.model, output,
                     {options.external_data || fitted.needs_external_data || has_heavy_loops(result.rewrites),
                      options.reuse_data, source.files, options.progress});
  source.model = staged.read_back();
  result.after = inspect_model(source.model, profile, result.limits, options.detail);
  if (!options.debugging.stop_after) require_loadable(result);
  if (!only_converts && !options.debugging.stop_after) require_fit(result);
  result.files = staged.files();
  require_valid(*staged.bytes(), *source.bytes, result);
  if (only_converts) {
    result.warnings.emplace_back("the model was converted but not fitted; give --maxShapes to fit it too");
  }
  warn_of_declared_sizes(result.after, result.warnings);
  warn_of_slow_start(source.model, result);
  warn_of_one_shape(source.model, result);
  result.rewrites.insert(result.rewrites.begin(), source.changes.begin(), source.changes.end());
  if (const auto& version = limits.target.tensorrt) {
    result.trtexec =
        trtexec_command(source.model, output, given, *version, {calls_kernel, options.builder_float16});
  }
  before_commit(result);
  staged.commit();
  result.files = staged.files();
  result.warnings.insert(result.warnings.begin(), staged.warnings().begin(), staged.warnings().end());
  return result;
}

}  // namespace onnxfit
