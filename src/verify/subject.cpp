#include "verify/subject.h"

#include <algorithm>

#include "analysis/inference.h"
#include "cost/account.h"
#include "io/read.h"
#include "lower/channels_last.h"
#include "rewrite/decompose.h"
#include "rewrite/outputs.h"
#include "runtime/libraries.h"
#include "split/folder.h"
#include "verify/confine.h"
#include "verify/inputs.h"
#include "verify/regions.h"

namespace onnxfit {
namespace {

Model read_file(const std::filesystem::path& path) {
  return read_model(path, nullptr, kernels_library() ? OwnNodes::kAll : OwnNodes::kNone);
}

// Before any operator is spelled out, since a fused kernel rounds only its results.
Model prepared(Model model, Subject::Fp16 fp16) {
  if (fp16 == Subject::Fp16::kAsProvided) return model;
  const Domain domain = infer(model, {});
  confine_fp16(model);
  return model;
}

}  // namespace

Model read_as_run(const std::filesystem::path& path) {
  return is_folder(path) ? std::move(read_stages(path, read_file).joined().whole()) : read_file(path);
}

Arrays run_stages(const std::filesystem::path& folder, Arrays inputs, const RunStage& run) {
  const auto [manifest, stages] = read_stages(folder, read_file);
  std::map<std::string, size_t> last_readers;
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const Value* input : stages[i].graph().inputs) last_readers[input->name] = i;
  }
  for (const std::string& name : manifest.interface.outputs) last_readers[name] = stages.size();
  Arrays arrays = std::move(inputs);
  for (size_t i = 0; i < stages.size(); ++i) {
    Arrays own;
    for (const Value* input : stages[i].graph().inputs) {
      if (const auto found = arrays.find(input->name); found != arrays.end()) own.insert(*found);
    }
    arrays.merge(run(folder / manifest.stages[i].file, own));
    std::erase_if(arrays, [&](const auto& entry) { return last_readers[entry.first] <= i; });
  }
  return arrays;
}

Subject::Subject(std::filesystem::path path, Runtime runtime, Progress progress, const OutputChanges& changes,
                 Fp16 fp16)
    : path_(std::move(path)),
      model_(prepared(read_as_run(path_), fp16)),
      options_{.runtime = std::move(runtime), .kernels = uses_kernels(model_), .checking = true},
      progress_(std::move(progress)),
      fp16_(fp16),
      has_changed_outputs_(!changes.empty()) {
  for (const Value* output : model_.graph().outputs) outputs_in_file_.push_back({output->name});
  change_outputs(model_, changes);
  Domain domain = infer(model_, {});
  const auto is_missing = [&](const Node& node) {
    return options_.runtime.provider != Provider::kCuda && has_trait(&node, Operator::kOnlyCuda);
  };
  for (const std::string& op : decompose(model_, domain, is_missing)) spelled_out_.insert(op);
  restore_channels_first(model_, domain);
}

void Subject::set_shapes(const InputShapes& shapes) {
  const Domain domain = infer(model_, {shapes, shapes, shapes});
  const Measure measure = over_profile(domain);
  bounds_ = domain.at_max();
  point_ = {};
  for (const Expr symbol : domain.input_symbols()) point_.set(symbol, bounds_(symbol));
  // The CPU provider computes fp16 in float32.
  const bool widens = options_.runtime.provider == Provider::kCpu &&
                      (computes_in(model_, DataType::kFloat16) || computes_in(model_, DataType::kBfloat16));
  const MemoryUse use = memory_use(model_.graph(), measure);
  needed_bytes_ = saturating_mul(use.peak_bytes(), widens ? 2 : 1);
  largest_elements_ = 0;
  for (const auto& [name, value] : computed_by_name(model_)) {
    const int64_t elements = elements_of(value->fact, measure);
    if (elements != kUnbounded) largest_elements_ = std::max(largest_elements_, elements);
  }
}

Arrays Subject::run(const Arrays& inputs) {
  if (!spelled_out_.empty() || has_changed_outputs_ || fp16_ == Fp16::kConfined)
    return run_in_memory(model_.graph().outputs, inputs);
  const auto run = [&](const std::filesystem::path& file, const Arrays& arrays) {
    return Session(file, options_).run(arrays, progress_);
  };
  const Arrays converted = as_inputs_of(model_, inputs);
  return is_folder(path_) ? run_stages(path_, converted, run) : run(path_, converted);
}

Arrays Subject::run_unoptimized(const Arrays& inputs) {
  const auto restore = [](Session::Options* options) { options->optimizes = true; };
  const std::unique_ptr<Session::Options, decltype(restore)> options(&options_, restore);
  options->optimizes = false;
  return run(inputs);
}

Arrays Subject::run_for(const std::vector<std::string>& names, const Arrays& inputs) {
  const auto values = computed_by_name(model_);
  std::vector<Value*> outputs;
  for (const std::string& name : names) {
    Value* value = outputs.emplace_back(values.at(name));
    value->declaration = Declaration{value->type()};
  }
  Arrays results = run_in_memory(outputs, inputs);
  // A float16 result is forgiven for overflowing, but here that is what is looked for.
  for (auto& [name, array] : results) {
    if (fp16_ == Fp16::kConfined && array.type == DataType::kFloat16) array = array.as(DataType::kFloat);
  }
  return results;
}

Arrays Subject::run_in_memory(std::vector<Value*> outputs, const Arrays& inputs) {
  const auto restore = [saved = model_.graph()](Graph* graph) { *graph = saved; };
  const std::unique_ptr<Graph, decltype(restore)> graph(&model_.graph(), restore);
  graph->outputs = std::move(outputs);
  remove_unused(*graph);
  return Session(model_, options_).run(as_inputs_of(model_, inputs), progress_);
}

}  // namespace onnxfit
