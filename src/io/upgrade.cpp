#include "io/upgrade.h"

#include <fmt/format.h>
#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/tensor_proto_util.h>
#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/nodes.h"

namespace onnxfit {
namespace {

using onnx::NodeProto;

bool is(const NodeProto& node, std::string_view op) { return node.domain().empty() && node.op_type() == op; }

const onnx::AttributeProto* find(const NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

void set_default(NodeProto& node, const std::string& name, const std::string& value) {
  if (find(node, name) == nullptr) *node.add_attribute() = onnx::MakeAttribute(name, value);
}

bool only_enlarges(const onnx::TensorProto& scales) {
  return scales.data_type() == onnx::TensorProto::FLOAT &&
         scales.data_location() != onnx::TensorProto::EXTERNAL &&
         scales.raw_data().size() % sizeof(float) == 0 &&
         std::ranges::all_of(onnx::ParseData<float>(&scales), [](float scale) { return scale >= 1; });
}

std::string add_node(NodeProtos& nodes, const std::string& op, const std::vector<std::string>& inputs,
                     const std::string& output) {
  NodeProto& node = *nodes.Add();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  return output;
}

// In opset 10, a nearest Resize rounds down along the axes that grow, and up along those that shrink.
// Later ones round one way, so it takes two of them unless the scales are known to be at least 1.
void split_nearest_resizes(onnx::GraphProto& graph, std::set<std::string> enlarging) {
  for (const onnx::TensorProto& weight : graph.initializer()) {
    if (only_enlarges(weight)) enlarging.insert(weight.name());
  }
  NodeProtos nodes;
  for (NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) split_nearest_resizes(*attribute.mutable_g(), enlarging);
    }
    const onnx::AttributeProto* mode = find(node, "mode");
    if (is(node, "Resize") && (mode == nullptr || mode->s() == "nearest") &&
        !enlarging.contains(node.input(1))) {
      const std::string prefix = node.output(0) + "/upgraded/";
      const std::string one = add_node(nodes, "Constant", {}, prefix + "one");
      *nodes.rbegin()->add_attribute() = onnx::MakeAttribute("value", onnx::ToTensor(1.0F));
      const std::string down = add_node(nodes, "Min", {node.input(1), one}, prefix + "down");
      node.set_input(1, add_node(nodes, "Max", {node.input(1), one}, prefix + "up"));
      node.set_input(0, add_node(nodes, "Resize", {node.input(0), down}, prefix + "shrunk"));
      set_default(*nodes.rbegin(), "nearest_mode", "ceil");
    }
    *nodes.Add() = std::move(node);
  }
  graph.mutable_node()->Swap(&nodes);
}

void refuse_if_changed(const NodeProto& node, int from_opset, int to_opset) {
  if (is(node, "Scan") && from_opset < 9)
    throw std::runtime_error("Scan has lost its batch axis since opset 8");
  if (is(node, "GroupNormalization") && from_opset < 21 && to_opset >= 21) {
    throw std::runtime_error("GroupNormalization has a scale for each channel since opset 21");
  }
  const onnx::AttributeProto* axis = find(node, "axis");
  if (is(node, "Hardmax") && from_opset < 13 && to_opset >= 13 && (axis == nullptr || axis->i() != -1)) {
    throw std::runtime_error("Hardmax no longer flattens its input since opset 13");
  }
}

// From opset 6, the converter reads two dimensions of each factor of a Gemm, whatever its rank.
void check_gemm_ranks(onnx::ModelProto model) {
  onnx::shape_inference::InferShapes(model);
  std::map<std::string, int> ranks;
  const auto note_ranks = [&](const onnx::GraphProto& graph) {
    for (const auto* values : {&graph.input(), &graph.value_info(), &graph.output()}) {
      for (const onnx::ValueInfoProto& value : *values)
        ranks[value.name()] = value.type().tensor_type().shape().dim_size();
    }
    for (const onnx::TensorProto& weight : graph.initializer()) ranks[weight.name()] = weight.dims_size();
  };
  note_ranks(model.graph());
  for_each_node(*model.mutable_graph()->mutable_node(), [&](const NodeProto& node) {
    for (const onnx::AttributeProto& attribute : node.attribute()) note_ranks(attribute.g());
    for (int i = 0; i < 2 && is(node, "Gemm"); ++i) {
      if (const int rank = ranks[node.input(i)]; rank != 2)
        throw std::runtime_error(
            fmt::format("Gemm needs a matrix, but '{}' has {} known dimensions", node.input(i), rank));
    }
  });
}

// The converter leaves Resize with the later defaults, which sample elsewhere.
void mend(NodeProto& node, int from_opset) {
  if (is(node, "Resize") && from_opset < 11) {
    set_default(node, "coordinate_transformation_mode", "asymmetric");
    set_default(node, "nearest_mode", "floor");
  }
}

}  // namespace

void upgrade(onnx::ModelProto& model, int from_opset, int to_opset) {
  onnx::GraphProto& graph = *model.mutable_graph();
  for_each_node(*graph.mutable_node(),
                [&](const NodeProto& node) { refuse_if_changed(node, from_opset, to_opset); });
  if (from_opset < 7) check_gemm_ranks(model);
  if (from_opset == 10) split_nearest_resizes(graph, {});

  onnx::ModelProto upgraded = onnx::version_conversion::ConvertVersion(model, to_opset);
  onnx::GraphProto& converted = *upgraded.mutable_graph();
  for_each_node(*converted.mutable_node(), [&](NodeProto& node) { mend(node, from_opset); });
  // The converter adds the shapes that it inferred, which are not the file's word.
  converted.mutable_value_info()->Swap(graph.mutable_value_info());
  converted.mutable_output()->Swap(graph.mutable_output());
  const int64_t needed = to_opset > 11 ? onnx::IR_VERSION_2025_05_12 : onnx::IR_VERSION_2019_9_19;
  upgraded.set_ir_version(std::max(model.ir_version(), needed));
  model = std::move(upgraded);
}

}  // namespace onnxfit
