#include "verify/bench.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/inference.h"
#include "cost/account.h"
#include "runtime/host_memory.h"
#include "split/folder.h"
#include "support/system.h"
#include "support/units.h"
#include "verify/agreement.h"
#include "verify/inputs.h"
#include "verify/parts.h"
#include "verify/shapes.h"
#include "verify/subject.h"

namespace onnxfit {
namespace {

using Json = nlohmann::ordered_json;

Model model_that_copies() {
  Model model;
  model.ir_version = 8;
  model.opsets[""] = 17;
  Graph& graph = model.graph();
  graph = {"idle", {model.new_value("x")}, {model.new_value("y")}};
  for (Value* value : {graph.inputs[0], graph.outputs[0]}) value->declaration = Declaration{DataType::kFloat};
  graph.nodes = {model.new_node({.op = "Identity", .inputs = graph.inputs, .outputs = graph.outputs})};
  return model;
}

// The child's answer is one line of JSON, then the bytes of each output.
void measure(const std::filesystem::path& path, const Session::Options& options, const Arrays& inputs,
             int runs, FILE* answer) {
  Json report;
  Session::Timing timing;
  try {
    start_runtime(options.runtime);
    // The first session brings in the runtime's code and registries, which belong to no model.
    { const Session first(model_that_copies(), {.runtime = {Provider::kCpu, options.runtime.library}}); }
    int64_t idle = os::resident_bytes();
    for (const auto& [name, array] : inputs) idle -= array.bytes();
    timing = Session(path, options).time(inputs, runs);
    std::ranges::sort(timing.seconds);
    report = {{"seconds", timing.seconds[runs / 2]},
              {"first_seconds", timing.first_seconds},
              {"peak_bytes", timing.device_peak_bytes.value_or(os::peak_resident_bytes() - idle)}};
    if (timing.device_used_bytes) report["used_bytes"] = *timing.device_used_bytes;
    for (const auto& [name, array] : timing.outputs)
      report["outputs"].push_back({name, array.type, array.dims});
  } catch (const InputError& error) {
    report = {{"usage", error.what()}};
  } catch (const OutOfMemory& error) {
    report = {{"failure", fmt::format("out of memory: {}", error.what())}};
  } catch (const std::exception& error) {
    report = {{"failure", error.what()}};
  }
  fmt::print(answer, "{}\n", report.dump(-1, ' ', true, Json::error_handler_t::replace));
  for (const auto& [name, array] : timing.outputs) std::fwrite(array.data(), 1, array.bytes(), answer);
}

Arrays measure_in_child(const Session::Options& options, const Arrays& inputs, int runs, BenchRow& row) {
  Json report;
  Arrays outputs;
  const auto read = [&](FILE* answer) {
    std::string line;
    for (int c = 0; (c = std::fgetc(answer)) != EOF && c != '\n';) line += static_cast<char>(c);
    report = Json::accept(line) ? Json::parse(line) : Json::object();
    for (const Json& output : report.value("outputs", Json::array())) {
      const Array array = Array::uninitialized(output[1], output[2]);
      if (std::fread(array.data(), 1, array.bytes(), answer) == static_cast<size_t>(array.bytes()))
        outputs[output[0]] = array;
    }
  };
  const auto signal =
      os::in_child([&](FILE* answer) { measure(row.model, options, inputs, runs, answer); }, read);
  if (report.contains("usage")) throw InputError("{}", report["usage"].get<std::string>());
  row.failure = report.value("failure", report.empty() ? "the runtime stopped without a word" : "");
  if (signal) {
    row.failure = signal->killed ? "killed, probably for want of memory"
                                 : "the runtime crashed: " + signal->description;
  }
  row.seconds = report.value("seconds", 0.0);
  row.first_seconds = report.value("first_seconds", 0.0);
  row.peak_bytes = report.value("peak_bytes", int64_t{0});
  row.used_bytes = report.value("used_bytes", row.peak_bytes);
  return outputs;
}

// Each stage has a process of its own, as it would have a device.
Arrays measure_stages(Session::Options options, const Arrays& inputs, int runs, BenchRow& row) {
  const std::string trace = options.trace;
  Arrays outputs = run_stages(row.model, inputs, [&](const std::filesystem::path& file, const Arrays& own) {
    if (!row.failure.empty()) return Arrays();
    if (!trace.empty()) options.trace = fmt::format("{}_stage_{}", trace, row.stages.size());
    BenchRow& stage = row.stages.emplace_back(BenchRow{file});
    Arrays results = measure_in_child(options, own, runs, stage);
    if (!stage.failure.empty()) row.failure = fmt::format("in {}, {}", file.string(), stage.failure);
    row.seconds += stage.seconds;
    row.first_seconds += stage.first_seconds;
    row.peak_bytes = std::max(row.peak_bytes, stage.peak_bytes);
    row.used_bytes = std::max(row.used_bytes, stage.used_bytes);
    return results;
  });
  return row.failure.empty() ? outputs : Arrays();
}

std::optional<double> largest_error(const Arrays& want, const Arrays& got) {
  std::optional<double> largest;
  for (const auto& [name, array] : want) {
    if (!got.contains(name)) continue;
    double error = INFINITY;
    if (got.at(name).dims == array.dims) {
      const Difference difference = measure_difference(array, got.at(name), {array.type});
      if (difference.not_finite == 0) error = difference.relative_rms;
    }
    largest = std::max(largest.value_or(0), error);
  }
  return largest;
}

}  // namespace

Benchmark bench(const BenchSettings& settings) {
  if (settings.device_limit && settings.runtime.provider != Provider::kCuda)
    throw InputError(
        "--memory limits a GPU's arena, but the provider is cpu; add --provider cuda, or drop it");
  std::vector<Model> models;
  for (const auto& path : settings.models) models.push_back(read_as_run(path));
  Model& first = models.at(0);
  const auto& [input_values, output_values] = std::pair(first.graph().inputs, first.graph().outputs);
  Arrays reference = match_names(settings.expected, {output_values.begin(), output_values.end()}, "outputs");
  Arrays inputs = match_names(settings.inputs, {input_values.begin(), input_values.end()}, "inputs");
  Benchmark benchmark;
  if (inputs.empty()) {
    benchmark.shapes = ShapePicker(first, settings.profile).opt();
    inputs = generate_inputs(first, infer_at(first, benchmark.shapes));
  } else {
    infer(first, settings.profile);
    benchmark.shapes = shapes_of(first, as_inputs_of(first, inputs));
  }
  for (size_t i = 0; i < models.size(); ++i) {
    BenchRow& row = benchmark.rows.emplace_back(BenchRow{settings.models[i]});
    const int64_t needed =
        memory_use(models[i].graph(), at_point(infer_at(models[i], benchmark.shapes))).peak_bytes();
    if (settings.runtime.provider == Provider::kCpu && !is_folder(row.model) && needed > os::free_bytes()) {
      row.failure = fmt::format("needs {} of memory, and {} is free", format_bytes(needed),
                                format_bytes(os::free_bytes()));
      continue;
    }
    Session::Options options{.runtime = settings.runtime,
                             .kernels = uses_kernels(models[i]),
                             .host_arena = settings.host_arena,
                             .device_limit = settings.device_limit};
    if (!settings.trace.empty()) options.trace = (settings.trace / row.model.stem()).string();
    const Arrays own = as_inputs_of(models[i], inputs);
    Arrays outputs = is_folder(row.model) ? measure_stages(options, own, settings.runs, row)
                                          : measure_in_child(options, own, settings.runs, row);
    row.error = largest_error(parts_of(reference, settings.outputs, outputs),
                              parts_of(outputs, settings.outputs, reference));
    if (reference.empty()) reference = std::move(outputs);
  }
  return benchmark;
}

}  // namespace onnxfit
