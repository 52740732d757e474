#include "io/upgrade_site.h"

#include <fmt/format.h>
#include <onnx/defs/attr_proto_util.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ir/tensor.h"

namespace onnxfit {
namespace {

constexpr size_t kMostFloats = 16;

// Shapes that the file states for computed values may be stale.
void forget_shapes(onnx::GraphProto& graph) {
  for (auto* values : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& value : *values) {
      if (value.type().has_tensor_type()) value.mutable_type()->mutable_tensor_type()->clear_shape();
    }
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) forget_shapes(*attribute.mutable_g());
    }
  }
}

std::string stem(const onnx::NodeProto& node) {
  return (node.output().empty() ? node.op_type() : node.output(0)) + "/upgraded";
}

std::string add_constant(UpgradeSite& site, const Tensor& tensor) {
  onnx::TensorProto& proto = *site.graph.add_initializer();
  proto.set_name(site.old.new_name(stem(site.node)));
  proto.set_data_type(static_cast<int32_t>(tensor.type));
  proto.mutable_dims()->Add(tensor.dims.begin(), tensor.dims.end());
  proto.mutable_raw_data()->resize(tensor.bytes->size());
  tensor.bytes->read(0, *proto.mutable_raw_data());
  return proto.name();
}

}  // namespace

OldModel::OldModel(const onnx::ModelProto& model) : uninferred_(model) { note(model.graph()); }

void OldModel::note(const onnx::GraphProto& graph) {
  for (const onnx::TensorProto& weight : graph.initializer()) {
    names_.insert(weight.name());
    const std::string& bytes = weight.raw_data();
    const size_t count = bytes.size() / sizeof(float);
    if (weight.data_type() != onnx::TensorProto::FLOAT || count == 0 || count > kMostFloats) continue;
    std::vector<float>& values = floats_[weight.name()] = std::vector<float>(count);
    std::memcpy(values.data(), bytes.data(), count * sizeof(float));
  }
  for (const onnx::ValueInfoProto& input : graph.input()) {
    names_.insert(input.name());
    floats_.erase(input.name());  // a caller may override it
  }
  for (const onnx::ValueInfoProto& output : graph.output()) read_.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    read_.insert(node.input().begin(), node.input().end());
    names_.insert(node.output().begin(), node.output().end());
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) note(attribute.g());
    }
  }
}

void OldModel::note_types(const onnx::GraphProto& graph) {
  for (const onnx::TensorProto& weight : graph.initializer()) {
    types_[weight.name()] = static_cast<DataType>(weight.data_type());
    ranks_[weight.name()] = weight.dims_size();
  }
  for (const auto* values : {&graph.input(), &graph.value_info(), &graph.output()}) {
    for (const onnx::ValueInfoProto& value : *values) {
      const auto& tensor = value.type().tensor_type();
      if (tensor.elem_type() != 0) types_[value.name()] = static_cast<DataType>(tensor.elem_type());
      if (tensor.has_shape()) ranks_[value.name()] = tensor.shape().dim_size();
    }
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) note_types(attribute.g());
      if (node.op_type() == "Cast" && attribute.name() == "to" && !node.output().empty())
        types_[node.output(0)] = static_cast<DataType>(attribute.i());
    }
  }
}

void OldModel::infer() {
  if (!uninferred_) return;
  forget_shapes(*uninferred_->mutable_graph());
  onnx::shape_inference::InferShapes(*uninferred_);
  note_types(uninferred_->graph());
  uninferred_.reset();
}

DataType OldModel::floating_type(const std::string& value) {
  infer();
  if (const auto found = types_.find(value); found != types_.end())
    return is_floating(found->second) ? found->second : DataType::kUndefined;
  // Inference stops at an unknown operator, but most models have only one floating type.
  std::set<DataType> in_use;
  for (const auto& [name, type] : types_) {
    if (is_floating(type)) in_use.insert(type);
  }
  return in_use.size() == 1 ? *in_use.begin() : DataType::kUndefined;
}

std::optional<int> OldModel::rank(const std::string& value) {
  infer();
  const auto found = ranks_.find(value);
  return found == ranks_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::vector<float>> OldModel::floats(const std::string& value) const {
  const auto found = floats_.find(value);
  return found == floats_.end() ? std::nullopt : std::optional(found->second);
}

std::string OldModel::new_name(std::string wanted) {
  while (!names_.insert(wanted).second) wanted += '_';
  return wanted;
}

const onnx::AttributeProto* UpgradeSite::find(std::string_view attribute) const {
  const auto found = std::ranges::find(node.attribute(), attribute, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

std::optional<onnx::AttributeProto> UpgradeSite::take(std::string_view attribute) {
  auto& all = *node.mutable_attribute();
  const auto found = std::ranges::find(all, attribute, &onnx::AttributeProto::name);
  if (found == all.end()) return std::nullopt;
  onnx::AttributeProto taken = *found;
  all.erase(found);
  return taken;
}

void UpgradeSite::set(onnx::AttributeProto attribute) {
  take(attribute.name());
  *node.add_attribute() = std::move(attribute);
}

void UpgradeSite::set_input(int index, const std::string& value) {
  while (node.input_size() <= index) node.add_input("");
  node.set_input(index, value);
}

std::string UpgradeSite::integers(const std::vector<int64_t>& values) {
  return add_constant(*this, Tensor::of_integers(DataType::kInt64, {std::ssize(values)}, values));
}

std::string UpgradeSite::integer(int64_t value) {
  return add_constant(*this, Tensor::of_integers(DataType::kInt64, {}, {&value, 1}));
}

std::string UpgradeSite::floats(const std::vector<float>& values) {
  const std::vector<double> wide(values.begin(), values.end());
  return add_constant(*this, Tensor::of_reals(DataType::kFloat, {std::ssize(values)}, wide));
}

std::string UpgradeSite::real(DataType type, double value) {
  return add_constant(*this, Tensor::of_reals(type, {}, {&value, 1}));
}

std::string UpgradeSite::like_operand(double value) {
  const DataType type = old.floating_type(node.input(0));
  if (type == DataType::kUndefined)
    refuse(fmt::format("needs '{}' to have a known floating type", node.input(0)));
  return real(type, value);
}

onnx::NodeProto& UpgradeSite::add_before(const std::string& op, const Names& inputs) {
  onnx::NodeProto& added = *graph.add_node();
  added.set_op_type(op);
  added.mutable_input()->Add(inputs.begin(), inputs.end());
  added.add_output(old.new_name(stem(node)));
  return added;
}

onnx::NodeProto& UpgradeSite::add_after(const std::string& op, const Names& more_inputs) {
  onnx::NodeProto& added = *followers.Add();
  added.set_op_type(op);
  added.add_output(node.output(0));
  node.set_output(0, old.new_name(stem(node)));
  added.add_input(node.output(0));
  added.mutable_input()->Add(more_inputs.begin(), more_inputs.end());
  return added;
}

std::string UpgradeSite::unsqueezed(const std::string& value, int first_axis, int count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), first_axis);
  if (to_opset >= 13) return add_before("Unsqueeze", {value, integers(axes)}).output(0);
  onnx::NodeProto& added = add_before("Unsqueeze", {value});
  *added.add_attribute() = onnx::MakeAttribute("axes", axes);
  return added.output(0);
}

int UpgradeSite::rank(int input) {
  const std::optional<int> known = old.rank(node.input(input));
  if (!known) refuse(fmt::format("needs the rank of '{}', which is unknown", node.input(input)));
  return *known;
}

void UpgradeSite::refuse(const std::string& reason) const {
  const std::string& name = node.name().empty() && !node.output().empty() ? node.output(0) : node.name();
  throw std::runtime_error(fmt::format("{} '{}' {}; export the model at opset {} or later", node.op_type(),
                                       name, reason, to_opset));
}

}  // namespace onnxfit
