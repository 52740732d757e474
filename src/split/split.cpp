#include "split/split.h"

#include <algorithm>
#include <deque>

#include "analysis/inference.h"
#include "analysis/least_shapes.h"
#include "cost/account.h"
#include "io/write.h"
#include "ops/operator.h"
#include "pipeline/checks.h"
#include "pipeline/trtexec.h"
#include "split/divide.h"
#include "split/partition.h"
#include "split/triton.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

// For the whole, which no runtime ever sees.
Limits without_limits_on_weights(Limits limits) {
  limits.target.max_stretch_bytes = 0;
  return limits;
}

std::string provider_of(const Target& target) {
  if (target.runtime.orders_by_data) return "tensorrt";
  return target.runtime.arena == RuntimeModel::Arena::kReserved ? "cuda" : "cpu";
}

std::vector<Port> ports_of(const std::vector<Value*>& values) {
  std::vector<Port> ports;
  for (const Value* value : values) {
    const Declaration declared = value->declaration.value_or(Declaration());
    Port& port = ports.emplace_back(Port{value->name, declared.type});
    port.has_default = value->initializer.has_value();
    if (!declared.dims) continue;
    std::vector<int64_t>& dims = port.dims.emplace();
    for (const Declaration::Dim& dim : *declared.dims) dims.push_back(std::max<int64_t>(dim.size, -1));
  }
  return ports;
}

// As trtexec takes them: for an input that carries a shape, its values.
Profile profile_of(const Graph& stage, const Domain& domain) {
  Profile profile;
  for (const Value* input : stage.inputs) {
    if (input->initializer || !input->fact.shape) continue;
    auto [least, usual, most] =
        std::tie(profile.min[input->name], profile.opt[input->name], profile.max[input->name]);
    for (const Expr size : input->fact.integers().value_or(input->shape())) {
      const Interval range = domain.ranges().bounds(size);
      least.push_back(range.low);
      usual.push_back(std::clamp(domain.at_opt()(size), range.low, range.high));
      most.push_back(range.high);
    }
  }
  return profile;
}

void summarize(StageSummary& summary, const Model& stage, Domain& domain, const Target& target,
               const Interface& interface) {
  const Graph& graph = stage.graph();
  const MemoryUse memory = memory_use(graph, over_profile(domain));
  summary.profile = profile_of(graph, domain);
  summary.weight_bytes = memory.weight_bytes;
  summary.peak_bytes = memory.peak_bytes();
  summary.runtime_bytes = runtime_use(graph, target, service_of(stage, domain)).of(stage);
  summary.seconds = estimated_seconds(graph, domain, target);
  for (const Value* input : graph.inputs) {
    if (std::ranges::count(interface.inputs, input->name) == 0)
      summary.received_bytes =
          saturating_add(summary.received_bytes, bytes_of(input->fact, at_point(domain.at_opt())));
  }
}

void check_options(const Limits& limits, const SplitOptions& splitting) {
  if (!splitting.devices && !limits.memory)
    throw InputError("give each device's memory with --memory SIZE, or their number with --devices N");
  if (splitting.devices && (*splitting.devices < 1 || *splitting.devices > kMaxStages))
    throw InputError("--devices is {}, but must be from 1 to {}", *splitting.devices, kMaxStages);
  if (splitting.triton && provider_of(limits.target) == "tensorrt") {
    throw InputError(
        "--triton serves stages with ONNX Runtime's own kernels, not for the target '{}'; "
        "try --target ort-cuda",
        limits.target.name);
  }
}

bool calls_function(const Model& stage) {
  return std::ranges::any_of(all_graphs(stage.graph()), [](const Graph* graph) {
    return std::ranges::count(graph->nodes, kOnnxfitDomain, &Node::domain) > 0;
  });
}

void add_advice(StagesResult& result, const std::vector<Model>& stages, const fs::path& folder,
                const FitOptions& options, std::optional<int64_t> devices) {
  if (std::ssize(stages) < devices.value_or(0)) {
    result.warnings.push_back(
        fmt::format("there are {} stages, not {}: more would not keep the budget, "
                    "or the graph has no more places to cut",
                    stages.size(), *devices));
  }
  const std::optional<TensorRt>& version = result.limits.target.tensorrt;
  for (size_t i = 0; version && i < stages.size(); ++i) {
    const StageSummary& stage = result.manifest.stages[i];
    result.trtexec.push_back(trtexec_command(stages[i], folder / stage.file, stage.profile, *version,
                                             {stage.calls_kernels, options.builder_float16}));
  }
}

}  // namespace

StagesResult inspect_stages(const std::string& folder, const StageFiles& files, const Profile& profile,
                            const Limits& limits) {
  StagesResult result{folder, files.manifest, limits};
  result.manifest.profile = profile;
  Joined joined = files.joined();
  Limits on_tensors = without_limits_on_weights(limits);
  on_tensors.memory.reset();
  on_tensors.target.runtime.arena = RuntimeModel::Arena::kNone;  // is quick, and the figure is not used
  Inspection& whole = result.whole = inspect_model(joined.whole(), profile, on_tensors, Detail::kProfile);
  Domain domain = infer(joined.whole(), profile);
  whole.refusals.clear();
  whole.peak_bytes = whole.runtime_bytes = 0;
  for (size_t i = 0; i < joined.size(); ++i) {
    const Model stage = joined.stage(i);
    StageSummary& summary = result.manifest.stages[i];
    summary.inputs = ports_of(files.stages[i].graph().inputs);
    summary.outputs = ports_of(files.stages[i].graph().outputs);
    summarize(summary, stage, domain, limits.target, result.manifest.interface);
    whole.peak_bytes = std::max(whole.peak_bytes, summary.peak_bytes);
    whole.runtime_bytes = std::max(whole.runtime_bytes, summary.runtime_bytes);
    std::ranges::copy(refusals(stage, limits.target), std::back_inserter(whole.refusals));
  }
  whole.fits =
      whole.fits && whole.refusals.empty() && whole.runtime_bytes <= limits.memory.value_or(kUnbounded);
  warn_of_declared_sizes(whole, result.warnings);
  return result;
}

StagesResult run_split(ModelFile source, const fs::path& folder, const Profile& given, const Limits& limits,
                       const FitOptions& options, const SplitOptions& splitting) {
  check_options(limits, splitting);
  check_options(options, limits.target);
  if (limits.target.runtime.streams_weights || options.reuse_data) {
    throw InputError(
        "each stage holds its own weights, so `split` has no --stream-weights or --reuse-data; drop the "
        "flag");
  }
  OutputFolder output(folder, source.files);
  const Profile profile = with_least_shapes(source.model, given);
  Limits on_tensors = limits;
  on_tensors.target.runtime.arena = RuntimeModel::Arena::kNone;
  const Inspection before = inspect_model(source.model, profile, on_tensors, Detail::kProfile);
  require_sizes(source.model, before, profile, limits);
  Division division =
      divide(source.model, settings_for(source, profile, without_limits_on_weights(limits), options),
             splitting.devices);

  const TritonRepository triton(source.name);
  StageFiles files{{.interface = interface_of(source.model.graph()),
                    .target = limits.target.name,
                    .provider = provider_of(limits.target),
                    .memory = division.memory,
                    .max_elements = limits.max_elements,
                    .max_bytes = limits.max_bytes}};
  std::vector<std::string> warnings;
  // The files have no names until all are checked, so a killed process leaves no weights behind.
  std::deque<StagedModel> staged;
  for (Model& stage : division.stages) {
    const size_t index = staged.size();
    const std::string file =
        splitting.triton ? triton.stage_file(index) : fmt::format("stage_{}.onnx", index);
    if (splitting.triton) declare_fixed_sizes(stage);
    files.manifest.stages.push_back({.file = file, .calls_kernels = calls_function(stage)});
    staged.emplace_back(stage, output.staged(file),
                        WriteOptions{true, false, source.files, options.progress});
    files.stages.push_back(staged.back().read_back());
    require_valid(*staged.back().bytes(), *source.bytes, warnings);
    files.manifest.files.push_back(file);
    if (staged.back().files().size() > 1) files.manifest.files.push_back(file + ".data");
  }
  Limits kept = limits;
  kept.memory = limits.usable(division.memory);
  StagesResult result = inspect_stages(folder.string(), files, profile, kept);
  require_loadable(result.whole, kept.target);
  require_fit(result.whole, before, kept);

  if (splitting.triton) {
    result.ensemble = triton.ensemble();
    for (const auto& [file, text] : triton.files(result.manifest))
      output.write(result.manifest.files.emplace_back(file), text);
  }
  output.write(kManifestName, manifest_text(result.manifest));
  for (StagedModel& stage : staged) stage.commit();
  output.commit();

  result.model = source.name;
  result.rewrites = source.changes;
  result.rewrites.insert(result.rewrites.end(), division.rewrites.begin(), division.rewrites.end());
  if (!warnings.empty()) result.warnings.push_back(warnings.front());
  add_advice(result, division.stages, folder, options, splitting.devices);
  return result;
}

}  // namespace onnxfit
