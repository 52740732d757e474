#include "io/onnx_checker.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "io/nodes.h"
#include "io/wire.h"

namespace onnxfit {
namespace {

constexpr const char* kUnknownDomain = "onnxfit.unknown";

// The checker does not look for data whose location starts like this.
void hide_data(onnx::TensorProto& tensor) {
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (entry.key() == "location") entry.set_value("#");
  }
}

// Sets aside operators that ONNX does not define, and data. In a function, they crash ONNX Runtime.
void prepare_nodes(onnx::ModelProto& model) {
  onnx::OperatorSetIdProto& unknown = *model.add_opset_import();
  unknown.set_domain(kUnknownDomain);
  unknown.set_version(1);
  for_each_node(*model.mutable_graph()->mutable_node(), [](onnx::NodeProto& node) {
    if (node.domain().empty() && onnx::OpSchemaRegistry::Schema(node.op_type()) == nullptr)
      node.set_domain(kUnknownDomain);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) hide_data(*attribute.mutable_t());
      if (attribute.has_g()) std::ranges::for_each(*attribute.mutable_g()->mutable_initializer(), hide_data);
    }
  });
}

// Runtimes accept more than the checker does. What it would stop at in any model of that kind is set aside,
// so that it gets to the rest.
void prepare(onnx::ModelProto& model) {
  model.set_ir_version(std::min<int64_t>(model.ir_version(), onnx::IR_VERSION));
  onnx::GraphProto& graph = *model.mutable_graph();
  auto& outputs = *graph.mutable_output();
  const auto lacks_shape = [](const onnx::ValueInfoProto& value) {
    const onnx::TypeProto& type = value.type();
    return type.value_case() == onnx::TypeProto::VALUE_NOT_SET ||
           (type.has_tensor_type() && !type.tensor_type().has_shape());
  };
  outputs.erase(std::remove_if(outputs.begin(), outputs.end(), lacks_shape), outputs.end());

  std::ranges::for_each(*graph.mutable_initializer(), hide_data);
  prepare_nodes(model);
}

}  // namespace

std::optional<std::string> onnx_checker_fault(const Bytes& file) {
  onnx::ModelProto model;
  if (!model.ParseFromString(strip_weights(file))) return "it is no ONNX model";
  prepare(model);
  try {
    onnx::checker::check_model(model, /*full_check=*/true);
  } catch (const std::runtime_error& error) {
    const std::string message = error.what();
    return message.substr(0, message.find('\n'));
  }
  return std::nullopt;
}

}  // namespace onnxfit
