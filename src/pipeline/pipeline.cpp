#include "pipeline/pipeline.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/read.h"
#include "io/write.h"
#include "pipeline/trtexec.h"
#include "rewrite/decompose.h"
#include "support/units.h"
#include "tile/plan.h"

namespace onnxfit {
namespace {

void warn_of_declared_sizes(const Inspection& inspection, std::vector<std::string>& warnings) {
  if (inspection.declared.empty()) return;
  warnings.push_back(fmt::format(
      "the size of '{}'{} is taken from the file, unchecked, because onnxfit cannot infer it",
      inspection.declared.front(),
      inspection.declared.size() > 1 ? fmt::format(" and {} more", inspection.declared.size() - 1) : ""));
}

// Tiles have costs in a runtime that no tensor shows.
void warn_of_hidden_costs(const Model& model, FitResult& result) {
  constexpr int64_t kManyNodes = 2000;
  constexpr int64_t kManyConvolutions = 1000;
  if (std::ranges::count(result.rewrites, "tiles", &RewriteRecord::kind) == 0) return;
  const int64_t room = result.limits.memory.value_or(kUnbounded) - result.after.peak_bytes;
  if (room < (result.after.peak_bytes - result.after.weight_bytes) / 2) {
    result.warnings.push_back(
        fmt::format("the budget leaves a runtime only {} for its scratch space, so it may take more; "
                    "`onnxfit bench` measures it",
                    format_bytes(room)));
  }
  std::vector<Node*> nodes;
  for (const Graph* graph : all_graphs(model.graph()))
    std::ranges::copy(graph->nodes, std::back_inserter(nodes));
  const int64_t bytes = std::ssize(nodes) * kBytesPerNode;
  if (std::ssize(nodes) > kManyNodes && bytes > result.limits.memory.value_or(kUnbounded) / 8) {
    result.warnings.push_back(fmt::format(
        "the fitted model has {} nodes, which take ONNX Runtime about {} of host memory beyond the budget",
        format_count(std::ssize(nodes)), format_bytes(bytes)));
  }
  const int64_t convolutions =
      std::ranges::count_if(nodes, [](const Node* node) { return has_trait(node, Operator::kPrepared); });
  if (convolutions > kManyConvolutions) {
    result.warnings.push_back(fmt::format(
        "the fitted model has {} convolutions, so its first run on a GPU may take minutes; "
        "higher limits give fewer{}",
        format_count(convolutions),
        result.limits.target.loops_from_nodes == 0 ? ", and so do the Loops of --target ort-cuda" : ""));
  }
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

FitSettings settings_for(const Profile& profile, const Limits& limits, const FitOptions& options) {
  FitSettings settings{profile, limits, options.kernels, options.exact_only};
  settings.progress = options.progress;
  if (options.precision) {
    settings.lower_precision = [precision = *options.precision](Model& model) {
      return lower_precision(model, precision);
    };
  }
  if (options.attention_operator) {
    std::vector<FusedAttention>& forms = settings.limits.target.attention;
    const std::vector<FusedAttention>& requested = limits.target.attention_on_request;
    forms.insert(forms.begin(), requested.begin(), requested.end());
  }
  return settings;
}

DoesNotFit unknown_size(const Inspection& inspection) {
  return DoesNotFit(
      fmt::format("the size of '{}' is unknown, so no limit can be promised for it; declare its shape in the "
                  "model's value_info",
                  inspection.unknown.front()));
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
  if (!after.unknown.empty()) throw unknown_size(after);
  throw DoesNotFit(fmt::format("after rewriting, the peak is still {}, over the budget of {}",
                               format_bytes(after.peak_bytes),
                               format_bytes(result.limits.memory.value_or(0))));
}

// What the original was refused for is a warning. Anything else would be our own doing.
void check_conformance(const Model& written, const std::vector<Refusal>& inherited, FitResult& result) {
  const Target& target = result.limits.target;
  for (const Refusal& refusal : refusals(written, target)) {
    const std::string message = fmt::format("in {}, {}", target.name, to_string(refusal));
    if (std::ranges::find(inherited, refusal.op, &Refusal::op) == inherited.end()) {
      throw DoesNotFit("the rewritten model would not load: " + message);
    }
    result.warnings.push_back(message);
  }
  if (const auto stretch = overweight_stretch(written, target)) result.warnings.push_back(*stretch);
}

}  // namespace

ModelFile load_model(const std::filesystem::path& path) {
  ModelFile source{.name = path.string()};
  source.model = read_model(path, &source.files);
  return source;
}

InspectResult run_inspect(ModelFile& source, const Profile& profile, const Limits& limits) {
  InspectResult result{source.name, profile, limits, inspect_model(source.model, profile, limits, true)};
  warn_of_declared_sizes(result.inspection, result.warnings);
  result.refusals = refusals(source.model, limits.target);
  return result;
}

FitResult run_fit(ModelFile source, const std::filesystem::path& output, const Profile& profile,
                  const Limits& limits, const FitOptions& options) {
  check_options(options, limits.target);
  require_distinct(output, source.files);
  { const OutputFile probe(output); }  // a path that cannot be written fails before the work, not after it

  if (options.attention_operator && source.model.opset() < FusedAttention::kOpsetOfStandard)
    source.model = upgraded(source.model, FusedAttention::kOpsetOfStandard);
  FitResult result{source.name, profile, limits,
                   inspect_model(source.model, profile, limits, options.with_growth)};
  const auto& inputs = result.before.unprofiled_inputs;
  // Without a profile or a limit, there is nothing to promise about sizes.
  const bool only_converts = options.precision && !result.before.unknown.empty() && profile.max.empty() &&
                             !limits.max_elements && !limits.memory;
  if (!inputs.empty() && !only_converts) {
    throw InputError(
        "these inputs are dynamic but have no shape: '{}'; give their largest with "
        "--maxShapes={}:AxBx...",
        fmt::join(inputs, "', '"), inputs.front());
  }
  // No rewrite gives an output a size, so there is no use in planning.
  for (const Value* value : source.model.graph().outputs) {
    if (!only_converts && std::ranges::count(result.before.unknown, value->name) > 0)
      throw unknown_size(result.before);
  }
  const std::vector<Refusal> inherited = refusals(source.model, limits.target);
  const auto decomposed = decompose_refused(source.model, profile, limits.target);
  result.rewrites = only_converts ? lower_precision(source.model, *options.precision)
                                  : fit_model(source.model, settings_for(profile, limits, options));
  result.rewrites.insert(result.rewrites.end(), decomposed.begin(), decomposed.end());
  const bool calls_kernel = !source.model.functions.empty();

  StagedModel staged(source.model, output,
                     {options.external_data || has_heavy_loops(result.rewrites), options.reuse_data,
                      source.files, options.progress});
  source.model = staged.read_back();
  result.after = inspect_model(source.model, profile, limits, options.with_growth);
  if (!only_converts) require_fit(result);
  result.files = staged.files();
  result.warnings = staged.warnings();
  if (only_converts) {
    result.warnings.emplace_back("the model was converted but not fitted; give --maxShapes to fit it too");
  }
  warn_of_declared_sizes(result.after, result.warnings);
  warn_of_hidden_costs(source.model, result);
  check_conformance(source.model, inherited, result);
  if (const auto& version = limits.target.tensorrt) {
    result.trtexec =
        trtexec_command(source.model, output, profile, *version, {calls_kernel, options.builder_float16});
  }
  staged.commit();
  return result;
}

}  // namespace onnxfit
