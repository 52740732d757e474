#include "io/upgrade.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <array>

#include "io/opset_changes.h"

namespace onnxfit {
namespace {

// ONNX Runtime 1.32 has CPU kernels for these up to opset 21, and none for their versions of opset 22.
constexpr int kOpsetWithoutKernels = 22;
constexpr std::array<std::string_view, 9> kWithoutKernels = {
    "Bernoulli",    "GlobalLpPool",     "MaxRoiPool",    "Multinomial",      "RoiAlign",
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"};

// ONNX Runtime has these at opsets where the standard does not, with the meaning that they have later.
constexpr std::array<std::string_view, 3> kAheadOfTheStandard = {"LayerNormalization", "ThresholdedRelu",
                                                                 "SimplifiedLayerNormalization"};

bool would_lose_a_kernel(onnx::GraphProto& graph, int from_opset, int to_opset) {
  bool found = false;
  for_each_node(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    found = found || (node.domain().empty() && std::ranges::count(kWithoutKernels, node.op_type()) > 0);
  });
  return found && from_opset < kOpsetWithoutKernels && to_opset >= kOpsetWithoutKernels;
}

// From this opset, ONNX Runtime may not load what its own optimiser makes of int8 around a matrix product.
bool would_break_int8(onnx::GraphProto& graph, int from_opset, int to_opset) {
  constexpr int kOpsetOfNamedType = 21;
  bool found = false;
  for_each_node(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    const auto is_zero_point = [&](const onnx::TensorProto& weight) {
      return weight.data_type() == onnx::TensorProto::INT8 && weight.name() == node.input(2);
    };
    found = found || (from_opset < kOpsetOfNamedType && to_opset >= kOpsetOfNamedType &&
                      node.op_type() == "QuantizeLinear" && node.input_size() > 2 &&
                      std::ranges::any_of(graph.initializer(), is_zero_point));
  });
  return found;
}

// Catches whatever the list of changes does not foresee.
void require_same_attributes(const UpgradeSite& site, const onnx::OpSchema& schema) {
  for (const onnx::AttributeProto& attribute : site.node.attribute()) {
    const auto formal = schema.attributes().find(attribute.name());
    if (formal == schema.attributes().end() || formal->second.type != attribute.type())
      site.refuse(fmt::format("has the attribute '{}', which has no later form", attribute.name()));
  }
}

// Selu's constants gained digits in opset 6.
void keep_real_defaults(UpgradeSite& site, const onnx::OpSchema& before, const onnx::OpSchema& after) {
  for (const auto& [name, formal] : after.attributes()) {
    const auto old = before.attributes().find(name);
    if (old == before.attributes().end() || site.find(name) != nullptr) continue;
    const onnx::AttributeProto& value = old->second.default_value;
    if (value.has_f() && formal.default_value.has_f() && value.f() != formal.default_value.f())
      site.set(value);
  }
}

void upgrade_node(UpgradeSite& site, int from_opset) {
  const onnx::OpSchema* before = onnx::OpSchemaRegistry::Schema(site.node.op_type(), from_opset);
  if (before == nullptr && std::ranges::count(kAheadOfTheStandard, site.node.op_type()) == 0)
    site.refuse(fmt::format("is not an operator of opset {}", from_opset));
  if (from_opset < 6) site.take("consumed_inputs");
  for (const OpsetChange& change : opset_changes()) {
    const bool is_passed = from_opset < change.opset && change.opset <= site.to_opset;
    if (is_passed && std::ranges::count(change.ops, site.node.op_type()) > 0) change.follow(site);
  }
  const onnx::OpSchema* after = onnx::OpSchemaRegistry::Schema(site.node.op_type(), site.to_opset);
  if (after == nullptr || after == before) return;
  if (before != nullptr) keep_real_defaults(site, *before, *after);
  require_same_attributes(site, *after);
}

void upgrade_graph(OldModel& old, onnx::GraphProto& graph, int from_opset, int to_opset) {
  NodeProtos nodes;
  nodes.Swap(graph.mutable_node());
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) upgrade_graph(old, *attribute.mutable_g(), from_opset, to_opset);
    }
    UpgradeSite site{old, graph, node, to_opset};
    if (node.domain().empty()) upgrade_node(site, from_opset);
    *graph.add_node() = std::move(node);
    graph.mutable_node()->MergeFrom(site.followers);
  }
}

}  // namespace

void upgrade(onnx::ModelProto& model, int from_opset, int to_opset) {
  if (would_lose_a_kernel(*model.mutable_graph(), from_opset, to_opset) ||
      would_break_int8(*model.mutable_graph(), from_opset, to_opset))
    return;
  OldModel old(model);
  upgrade_graph(old, *model.mutable_graph(), from_opset, to_opset);
  for (onnx::OperatorSetIdProto& import : *model.mutable_opset_import()) {
    if (import.domain().empty()) import.set_version(to_opset);
  }
  const int64_t needed = to_opset > 14   ? onnx::IR_VERSION_2025_05_12
                         : to_opset > 11 ? onnx::IR_VERSION_2020_5_8
                                         : onnx::IR_VERSION_2019_9_19;
  model.set_ir_version(std::max(model.ir_version(), needed));
}

}  // namespace onnxfit
