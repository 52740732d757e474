#include "api/job.h"

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/dimensions.h"
#include "analysis/least_shapes.h"
#include "driver/streaming.h"
#include "html/page.h"
#include "io/file.h"
#include "io/read.h"
#include "log/solve.h"
#include "rewrite/outputs.h"
#include "support/units.h"
#include "target/catalog.h"
#include "verify/inputs.h"
#include "verify/measure.h"
#include "verify/observe.h"
#include "verify/subject.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLeastMemory = "min";

struct Reading {
  Log log;
  Profile profile;
  Limits limits;
  std::optional<Diagnosis> diagnosis;
  std::vector<std::string> warnings;
};

OutputChanges output_changes(const Job& job) {
  OutputChanges changes{.dropped = job.dropped_outputs};
  std::ranges::transform(job.sliced_outputs, std::back_inserter(changes.slices), parse_output_slice);
  return changes;
}

Profile listed_shapes(const Job& job, const Log& log) {
  Profile given = parse_profile(job.profile);
  if (!given.max.empty() || !job.dimensions.empty()) return given;
  // A log's shapes mean what they did to its tool.
  Profile logged = parse_profile(log.profile);
  logged.open_below.clear();
  return logged;
}

// Shapes that are listed come first, then named dimensions, the sample's, and what the log's failure implies.
Reading read_profile(const Job& job, Model& model, const Arrays& sample) {
  Reading reading{job.log ? read_log(*job.log) : Log{}};
  Profile listed = listed_shapes(job, reading.log);
  listed.bounds = parse_bounds(job.bounds);
  NamedRanges dimensions = parse_dimensions(job.dimensions);
  InputShapes shapes;
  for (const auto& [name, array] : sample) shapes[name] = array.dims;
  reading.profile = with_dimensions(model.graph(), listed, dimensions, shapes);
  if (!job.log || reading.profile.open_dimensions.empty()) return reading;
  reading.log.solution = solve_dimensions(reading.log, model, reading.profile, dimensions);
  dimensions.insert(reading.log.solution.dimensions.begin(), reading.log.solution.dimensions.end());
  reading.profile = with_dimensions(model.graph(), listed, dimensions, shapes);
  return reading;
}

bool speaks_of_shapes(const Job& job) {
  return job.log || !job.dimensions.empty() || !parse_profile(job.profile).max.empty();
}

// With the shapes and bounds for which the stages were made, unless it has its own.
Job with_profile(Job job, const Manifest& manifest, bool has_sample) {
  const Profile& made = manifest.profile;
  const auto listed = [](const InputShapes& shapes) {
    InputShapes quoted;
    for (const auto& [name, dims] : shapes) quoted["'" + name + "'"] = dims;
    return std::vector{format_shapes(quoted)};
  };
  if (!speaks_of_shapes(job) && !has_sample && !made.max.empty())
    job.profile = {listed(made.min), listed(made.opt), listed(made.max)};
  const NamedRanges own = parse_bounds(job.bounds);
  for (const auto& [name, range] : made.bounds) {
    if (!own.contains(name)) job.bounds.push_back(format_bound(name, range));
  }
  return job;
}

// Of the first of the models.
Profile profile_for(const std::vector<fs::path>& models, Job job, bool has_sample) {
  if (const auto folder = std::ranges::find_if(models, is_folder); folder != models.end())
    job = with_profile(job, read_manifest(*folder), has_sample);
  Model model = read_as_run(models.at(0));
  return read_profile(job, model, {}).profile;
}

void set_budget(Limits& limits, const std::optional<std::string>& given) {
  limits.least_memory = given == kLeastMemory;
  if (given && !limits.least_memory) {
    limits.memory = parse_bytes(*given);
    if (limits.usable(limits.memory) < limits.memory) {
      throw InputError("--memory is {}, but {} has only {}; lower it, or leave it out", *given,
                       limits.target.name, format_bytes(limits.target.max_memory));
    }
  }
  limits.memory = limits.least_memory ? std::nullopt : limits.usable(limits.memory);
}

void stream_weights(Limits& limits) {
  if (const std::optional<std::string> reason = why_no_streaming(limits.target)) {
    throw InputError(
        "the target '{}' cannot stream weights: {}; try --target tensorrt or ort-cuda, or `onnxfit split`",
        limits.target.name, *reason);
  }
  if (!limits.has_budget()) throw InputError("--stream-weights needs a budget; add --memory SIZE");
  limits.target.runtime.streams_weights = true;
}

// Changes the model's outputs last, since the log and the sample are about the model as it was.
Reading read_job(const Job& job, ModelFile& source, const Arrays& inputs, const Progress& progress) {
  Model& model = source.model;
  const OutputChanges changes = output_changes(job);
  const Arrays sample =
      match_names(inputs, {model.graph().inputs.begin(), model.graph().inputs.end()}, "inputs");
  Reading reading = read_profile(job, model, sample);
  Limits& limits = reading.limits;
  limits.target =
      find_target(job.target.value_or(reading.log.target.empty() ? "portable" : reading.log.target));
  if (job.max_elements) limits.max_elements = parse_count(*job.max_elements);
  limits.max_bytes = job.max_bytes ? parse_bytes(*job.max_bytes) : byte_limit_in(reading.log, limits.target);
  check_bounds(model, reading.profile);
  if (!sample.empty() && reading.profile.open_dimensions.empty())
    reading.warnings = measure_bounds(model, reading.profile, sample, progress);
  if (reading.profile.open_dimensions.empty()) {
    for (const std::string& name : add_declared_bounds(model, reading.profile)) {
      reading.warnings.push_back(fmt::format(
          "'{}' is taken to be at most {}, as the file declares; if data can make it larger, give --bound",
          name, reading.profile.bounds.at(name).max));
    }
  }
  if (job.log) {
    reading.diagnosis = diagnose(reading.log, model, reading.profile, limits);
    limits.memory = reading.diagnosis->memory;
  }
  set_budget(limits, job.memory);
  if (job.stream_weights) stream_weights(limits);
  source.changes = change_outputs(model, changes);
  return reading;
}

bool speaks_of_sizes(const Job& job) {
  return job.memory || job.max_elements || job.max_bytes || !job.bounds.empty() || speaks_of_shapes(job);
}

void require_size(const Limits& limits) {
  if (limits.least_memory)
    throw InputError("--memory min asks `fit` for its smallest plan; give `inspect` a size, as in 8GiB");
}

// The files that the job reads.
std::vector<fs::path> files_read_for(const ModelFile& source, const Job& job) {
  std::vector<fs::path> files = source.files;
  for (const auto& other : {job.log, job.target}) {
    if (other && fs::exists(*other)) files.emplace_back(*other);
  }
  return files;
}

// Opened before the work, so that a path that will not do fails at once.
std::unique_ptr<OutputFile> open_page(const ModelFile& source, const Job& job) {
  if (!job.html) return nullptr;
  require_distinct(*job.html, files_read_for(source, job));
  return std::make_unique<OutputFile>(*job.html);
}

template <typename Result>
void prepare_page(OutputFile* page, const Result& result) {
  if (page == nullptr) return;
  page->append(to_html(result));
  page->prepare();
}

}  // namespace

InspectResult inspect_job(ModelFile source, const Job& job, const Arrays& inputs) {
  const auto page = open_page(source, job);
  if (job.stream_weights && !source.files.empty())
    source.model = read_model(source.files.front(), nullptr, OwnNodes::kStreaming);
  const Reading reading = read_job(job, source, inputs, ignore_progress);
  require_size(reading.limits);
  InspectResult result = run_inspect(source, reading.profile, reading.limits,
                                     job.html ? Detail::kGrowth : Detail::kLargestFitting);
  result.diagnosis = reading.diagnosis;
  result.outputs = output_changes(job);
  result.warnings.insert(result.warnings.begin(), reading.warnings.begin(), reading.warnings.end());
  prepare_page(page.get(), result);
  if (page) page->commit();
  return result;
}

FitResult fit_job(ModelFile source, const fs::path& output, const Job& job, FitOptions options,
                  const Arrays& inputs) {
  options.debugging.check_facts = std::getenv("ONNXFIT_CHECK_PASSES") != nullptr;
  for (const fs::path& written : {output, fs::path(output) += ".data"}) {
    if (job.html &&
        fs::weakly_canonical(fs::absolute(*job.html)) == fs::weakly_canonical(fs::absolute(written))) {
      throw InputError("the page and the model would both be written to '{}'; give --html another name",
                       *job.html);
    }
  }
  require_distinct(output, files_read_for(source, job));
  const auto page = open_page(source, job);
  // A model that is only converted serves every shape, whatever the sample's are.
  const bool only_converts = options.precision && !speaks_of_sizes(job);
  const Reading reading = read_job(job, source, only_converts ? Arrays() : inputs, options.progress);
  if (reading.diagnosis && !reading.profile.open_dimensions.empty() && !options.precision)
    throw InputError("{}", reading.diagnosis->explanation);
  options.detail = job.html ? Detail::kGrowth : Detail::kProfile;
  options.builder_float16 = reading.log.float16;
  if (!inputs.empty() && options.precision)
    options.precision->observed = observe(source.model, inputs, options.progress);
  // A page that cannot be written stops the run while the earlier output is still there.
  FitResult result =
      run_fit(std::move(source), output, reading.profile, reading.limits, options, [&](FitResult& staged) {
        staged.diagnosis = reading.diagnosis;
        staged.warnings.insert(staged.warnings.begin(), reading.warnings.begin(), reading.warnings.end());
        prepare_page(page.get(), staged);
      });
  if (page) page->commit();
  return result;
}

StagesResult split_job(ModelFile source, const fs::path& folder, const Job& job, FitOptions options,
                       const SplitOptions& splitting, const Arrays& inputs) {
  options.debugging.check_facts = std::getenv("ONNXFIT_CHECK_PASSES") != nullptr;
  const Reading reading = read_job(job, source, inputs, options.progress);
  options.builder_float16 = reading.log.float16;
  if (!inputs.empty() && options.precision)
    options.precision->observed = observe(source.model, inputs, options.progress);
  StagesResult result =
      run_split(std::move(source), folder, reading.profile, reading.limits, options, splitting);
  result.warnings.insert(result.warnings.begin(), reading.warnings.begin(), reading.warnings.end());
  return result;
}

StagesResult inspect_stages_job(const fs::path& folder, Job job, const Arrays& inputs) {
  const StageFiles files = read_stages(folder, [](const fs::path& file) { return read_model(file); });
  if (job.html || job.stream_weights || !output_changes(job).empty()) {
    throw InputError(
        "--html, --stream-weights, --slice-output and --drop-output are for one model, and '{}' is a "
        "folder of stages; drop the flag",
        folder.string());
  }
  const Manifest& manifest = files.manifest;
  job = with_profile(job, manifest, !inputs.empty());
  if (!job.target) job.target = manifest.target;
  ModelFile whole{std::move(files.joined().whole())};
  Reading reading = read_job(job, whole, inputs, ignore_progress);
  Limits& limits = reading.limits;
  require_size(limits);
  if (!job.memory && !(reading.diagnosis && reading.diagnosis->memory))
    limits.memory = limits.usable(manifest.memory);
  if (!limits.max_bytes) limits.max_bytes = manifest.max_bytes;
  if (!limits.max_elements) limits.max_elements = manifest.max_elements;
  return inspect_stages(folder.string(), files, with_least_shapes(whole.model, reading.profile), limits);
}

Verification verify_job(VerifySettings settings, const Job& job) {
  settings.profile = profile_for({settings.original, settings.fitted}, job, !settings.inputs.empty());
  settings.outputs = output_changes(job);
  if (job.memory) settings.memory = parse_bytes(*job.memory);
  return verify(settings);
}

Benchmark bench_job(BenchSettings settings, const Job& job) {
  settings.profile = profile_for(settings.models, job, !settings.inputs.empty());
  settings.outputs = output_changes(job);
  if (job.memory) settings.device_limit = parse_bytes(*job.memory);
  return bench(settings);
}

Provider parse_provider(std::string_view name) {
  if (name != "cpu" && name != "cuda") throw InputError("the provider is cpu or cuda, not '{}'", name);
  return name == "cuda" ? Provider::kCuda : Provider::kCpu;
}

}  // namespace onnxfit
