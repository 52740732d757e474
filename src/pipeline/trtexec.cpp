#include "pipeline/trtexec.h"

#include <algorithm>

#include "analysis/input_symbols.h"
#include "profile/parse.h"

namespace onnxfit {
namespace {

// trtexec refuses shapes for a static model, and older ones know no wildcard.
InputShapes for_dynamic_inputs(const Model& model, const InputShapes& given) {
  InputShapes shapes;
  for (const Value* input : model.graph().inputs) {
    const auto* dims = input->declaration && input->declaration->dims ? &*input->declaration->dims : nullptr;
    const bool fixed =
        dims != nullptr && std::ranges::all_of(*dims, [](const auto& dim) { return dim.size > 0; });
    if (input->initializer || (fixed && !input->fact.contents)) continue;
    const std::string* entry = profile_entry(given, input->name);
    if (entry == nullptr) continue;
    shapes[input->name.find(':') == std::string::npos ? input->name : "'" + input->name + "'"] =
        given.at(*entry);
  }
  return shapes;
}

}  // namespace

std::vector<std::string> trtexec_command(const Model& model, const std::filesystem::path& path,
                                         const Profile& profile, const TensorRt& version,
                                         const EngineOptions& options) {
  std::vector<std::string> words = {
      "trtexec", "--onnx=" + path.string(),
      "--saveEngine=" + std::filesystem::path(path).replace_extension(".engine").string()};
  for (const auto& [flag, shapes] :
       {std::pair("--minShapes=", &profile.min), std::pair("--optShapes=", &profile.opt),
        std::pair("--maxShapes=", &profile.max)}) {
    const InputShapes dynamic = for_dynamic_inputs(model, *shapes);
    if (!dynamic.empty()) words.push_back(flag + format_shapes(dynamic));
  }
  const std::vector<Node*>& nodes = model.graph().nodes;
  const bool has_16_bit_floats = std::ranges::any_of(nodes, [](const Node* node) {
    return node->output() != nullptr && is_floating(node->output()->type()) &&
           bit_width(node->output()->type()) == 16;
  });
  // From TensorRT 10 that flag makes the network strongly typed, which streaming needs too.
  const bool keeps_types = has_16_bit_floats || options.resident_bytes;
  if (!version.float16_flag.empty() && (keeps_types || options.float16))
    words.push_back(keeps_types ? version.float16_flag : "--fp16");
  if (options.resident_bytes) {
    words.emplace_back("--allowWeightStreaming");
    words.push_back(fmt::format("--weightStreamingBudget={}", *options.resident_bytes));
  }
  if (options.plugin && !version.plugin_flag.empty())
    words.push_back(version.plugin_flag + "=libonnxfit_tensorrt.so");
  // Without this, the build fails on a card that has no fused kernel for the node.
  if (std::ranges::any_of(nodes, [](const Node* node) { return node->is("Attention"); }))
    words.emplace_back("--decomposableAttentions=*");
  return words;
}

}  // namespace onnxfit
