#include "split/triton.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace onnxfit {
namespace {

// In protobuf's text format.
std::string literal(std::string_view text) {
  std::string all = "\"";
  for (const unsigned char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    all += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\{:03o}", letter);
  }
  return all + "\"";
}

std::string_view type_name(const Port& port) {
  using enum DataType;
  static const std::map<DataType, std::string_view> kNames = {
      {kBool, "BOOL"},  {kUint8, "UINT8"}, {kUint16, "UINT16"}, {kUint32, "UINT32"}, {kUint64, "UINT64"},
      {kInt8, "INT8"},  {kInt16, "INT16"}, {kInt32, "INT32"},   {kInt64, "INT64"},   {kFloat16, "FP16"},
      {kFloat, "FP32"}, {kDouble, "FP64"}, {kString, "STRING"}, {kBfloat16, "BF16"}};
  if (const auto found = kNames.find(port.type); found != kNames.end() && port.dims) return found->second;
  throw InputError(
      "Triton takes only tensors of a known rank and a common type, and '{}' is none; drop --triton",
      port.name);
}

// Triton has no scalars: its backend for ONNX Runtime takes and gives them as one element.
std::string port_text(std::string_view side, const Port& port) {
  const std::string_view type = type_name(port);
  const std::vector<int64_t> dims = port.dims.value().empty() ? std::vector<int64_t>{1} : port.dims.value();
  return fmt::format("{} {{ name: {} data_type: TYPE_{} dims: [{}] }}\n", side, literal(port.name), type,
                     fmt::join(dims, ", "));
}

// A batch is one of the model's own dimensions, so Triton must not make any.
std::string heading(const std::string& name, std::string_view kind) {
  return fmt::format("name: {}\n{}\nmax_batch_size: 0\n", literal(name), kind);
}

}  // namespace

TritonRepository::TritonRepository(const std::filesystem::path& model) : ensemble_(model.stem().string()) {
  constexpr size_t kLongestName = 128;
  ensemble_.resize(std::clamp<size_t>(ensemble_.size(), 1, kLongestName));
  std::ranges::replace_if(
      ensemble_, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
}

std::string TritonRepository::stage_name(size_t stage) const {
  return fmt::format("{}_stage_{}", ensemble_, stage);
}

std::string TritonRepository::stage_file(size_t stage) const { return stage_name(stage) + "/1/model.onnx"; }

std::map<std::string, std::string> TritonRepository::files(const Manifest& manifest) const {
  std::map<std::string, std::string> files;
  std::map<std::string, Port> inputs, outputs;
  std::string steps;
  for (size_t i = 0; i < manifest.stages.size(); ++i) {
    std::string config = heading(stage_name(i), "backend: \"onnxruntime\"");
    steps += fmt::format("  step {{\n    model_name: {}\n    model_version: -1\n", literal(stage_name(i)));
    const auto add = [&](std::string_view side, const std::vector<Port>& ports,
                         std::map<std::string, Port>& all) {
      const auto is_required = [](const Port& port) { return !port.has_default; };
      if (std::ranges::none_of(ports, is_required))
        throw InputError("stage {} has no {}, which Triton needs; use fewer devices", i, side);
      for (const Port& port : ports) {
        if (!is_required(port)) continue;
        config += port_text(side, port);
        steps += fmt::format("    {0}_map {{ key: {1} value: {1} }}\n", side, literal(port.name));
        all.emplace(port.name, port);
      }
    };
    add("input", manifest.stages[i].inputs, inputs);
    add("output", manifest.stages[i].outputs, outputs);
    steps += "  }\n";
    files[stage_name(i) + "/config.pbtxt"] =
        config + (manifest.provider == "cpu"
                      ? "instance_group { kind: KIND_CPU count: 1 }\n"
                      : fmt::format("instance_group {{ kind: KIND_GPU count: 1 gpus: [{}] }}\n", i));
  }
  std::string config = heading(ensemble_, "platform: \"ensemble\"");
  for (const std::string& name : manifest.interface.inputs) {
    if (std::ranges::count(manifest.interface.outputs, name) > 0)
      throw InputError("'{0}' is both an input and an output, which Triton refuses; add --drop-output {0}",
                       name);
    if (inputs.contains(name)) config += port_text("input", inputs.at(name));
  }
  for (const std::string& name : manifest.interface.outputs) {
    if (const auto port = outputs.extract(name)) config += port_text("output", port.mapped());
  }
  files[ensemble_ + "/config.pbtxt"] = fmt::format("{}ensemble_scheduling {{\n{}}}\n", config, steps);
  // Triton needs a folder for the version, and tools that copy folders drop empty ones.
  files[ensemble_ + "/1/.keep"] = "";
  return files;
}

void declare_fixed_sizes(Model& stage) {
  for (Value* output : stage.graph().outputs) {
    if (!output->fact.shape || output->producer == nullptr) continue;
    Declaration& declared = output->declaration ? *output->declaration : output->declaration.emplace();
    declared.type = output->type();
    if (!declared.dims || std::ssize(*declared.dims) != output->rank()) declared.dims.emplace(output->rank());
    for (int axis = 0; axis < output->rank(); ++axis)
      (*declared.dims)[axis].size = output->shape()[axis].constant().value_or(-1);
  }
}

}  // namespace onnxfit
