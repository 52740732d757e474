#include "support/models.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <cstdlib>

#include "io/read.h"
#include "io/write.h"
#include "support/error.h"

namespace onnxfit {

std::string serialized_from_text(const std::string& text, int opset) {
  const bool has_header = text[text.find_first_not_of(" \n")] == '<';
  const std::string header =
      fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1]>)", opset);
  const std::string whole = has_header ? text : header + text;
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, whole.c_str());
  if (!status.IsOK()) throw InternalError("{}", status.ErrorMessage());
  return proto.SerializeAsString();
}

Model model_from_text(const std::string& text, int opset) {
  return parse_model(serialized_from_text(text, opset));
}

std::string to_text(const Model& model) {
  onnx::ModelProto proto;
  proto.ParseFromString(serialize_model(model));
  return onnx::ProtoToString(proto);
}

Value& value_named(Model& model, const std::string& name) {
  for (const Graph* graph : all_graphs(model.graph())) {
    std::vector<Value*> values = graph->inputs;
    values.insert(values.end(), graph->initializers.begin(), graph->initializers.end());
    for (const Node* node : graph->nodes)
      values.insert(values.end(), node->outputs.begin(), node->outputs.end());
    for (Value* value : values) {
      if (value != nullptr && value->name == name) return *value;
    }
  }
  throw InternalError("the model has no value '{}'", name);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "onnxfit-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw InternalError("cannot make the folder '{}'", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code error;
  std::filesystem::remove_all(path_, error);
}

}  // namespace onnxfit
