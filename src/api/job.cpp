#include "api/job.h"

#include "html/page.h"
#include "io/file.h"
#include "target/catalog.h"
#include "verify/observe.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLeastMemory = "min";

struct Reading {
  Log log;
  Profile profile;
  Limits limits;
  std::optional<Diagnosis> diagnosis;
};

Profile profile_of(const Job& job, const Log& log) {
  Profile given = parse_profile(job.profile);
  if (!given.max.empty()) return given;
  // A log's shapes mean what they did to its tool.
  Profile logged = parse_profile(log.profile);
  logged.open_below.clear();
  return logged;
}

Reading read_job(const Job& job, Model& model) {
  Reading reading{job.log ? read_log(*job.log) : Log{}};
  reading.profile = profile_of(job, reading.log);
  Limits& limits = reading.limits;
  limits.target =
      find_target(job.target.value_or(reading.log.target.empty() ? "portable" : reading.log.target));
  if (job.max_elements) limits.max_elements = parse_count(*job.max_elements);
  if (job.log) {
    reading.diagnosis = diagnose(reading.log, model, reading.profile, limits);
    limits.memory = reading.diagnosis->memory;
  }
  limits.least_memory = job.memory == kLeastMemory;
  if (job.memory)
    limits.memory = limits.least_memory ? std::nullopt : std::optional(parse_bytes(*job.memory));
  return reading;
}

// The files that the job reads.
std::vector<fs::path> inputs_of(const ModelFile& source, const Job& job) {
  std::vector<fs::path> files = source.files;
  for (const auto& other : {job.log, job.target}) {
    if (other && fs::exists(*other)) files.emplace_back(*other);
  }
  return files;
}

// Opened before the work, so that a path that will not do fails at once.
std::unique_ptr<OutputFile> open_page(const ModelFile& source, const Job& job) {
  if (!job.html) return nullptr;
  require_distinct(*job.html, inputs_of(source, job));
  return std::make_unique<OutputFile>(*job.html);
}

template <typename Result>
void prepare_page(OutputFile* page, const Result& result) {
  if (page == nullptr) return;
  page->append(to_html(result));
  page->prepare();
}

}  // namespace

Profile profile_of(const Job& job) { return profile_of(job, job.log ? read_log(*job.log) : Log{}); }

InspectResult inspect_job(ModelFile source, const Job& job) {
  const auto page = open_page(source, job);
  const Reading reading = read_job(job, source.model);
  if (reading.limits.least_memory)
    throw InputError("--memory min asks `fit` for its smallest plan; give `inspect` a size, as in 8GiB");
  InspectResult result = run_inspect(source, reading.profile, reading.limits,
                                     job.html ? Detail::kGrowth : Detail::kLargestFitting);
  result.diagnosis = reading.diagnosis;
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
  require_distinct(output, inputs_of(source, job));
  const auto page = open_page(source, job);
  const Reading reading = read_job(job, source.model);
  options.detail = job.html ? Detail::kGrowth : Detail::kProfile;
  options.builder_float16 = reading.log.float16;
  if (!inputs.empty()) {
    if (!options.precision)
      throw InputError("--inputs shows what --fp16 or --bf16 may convert; add one of them");
    options.precision->observed = observe(source.model, inputs, options.progress);
  }
  // A page that cannot be written stops the run while the earlier output is still there.
  FitResult result =
      run_fit(std::move(source), output, reading.profile, reading.limits, options, [&](FitResult& staged) {
        staged.diagnosis = reading.diagnosis;
        prepare_page(page.get(), staged);
      });
  if (page) page->commit();
  return result;
}

Verification verify_job(VerifySettings settings, const Job& job) {
  settings.profile = profile_of(job);
  if (job.memory) settings.memory = parse_bytes(*job.memory);
  return verify(settings);
}

Provider parse_provider(std::string_view name) {
  if (name != "cpu" && name != "cuda") throw InputError("the provider is cpu or cuda, not '{}'", name);
  return name == "cuda" ? Provider::kCuda : Provider::kCpu;
}

}  // namespace onnxfit
