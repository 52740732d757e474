#include "rewrite/decompose.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "analysis/inference.h"
#include "ops/builder.h"
#include "target/conformance.h"

namespace onnxfit {
namespace {

int64_t axis_of(const Node& node, std::string_view attribute, int64_t otherwise) {
  const int64_t rank = node.input(0)->rank();
  const int64_t axis = node.get<int64_t>(attribute, otherwise);
  return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
}

Value* filled(Builder& build, DataType type, int64_t count, double value) {
  return build.constant(Tensor::of_reals(type, {count}, std::vector<double>(count, value)));
}

// LayerNormalization and RMSNormalization. The statistics of halves are kept in float32.
Values normalization(const Node& node, Builder& build) {
  const DataType wide = bit_width(node.input(0)->type()) < 32 ? DataType::kFloat : node.input(0)->type();
  Integers axes(node.input(0)->rank() - axis_of(node, "axis", -1));
  std::iota(axes.begin(), axes.end(), axis_of(node, "axis", -1));
  Value* x = build.cast(node.input(0), wide);
  Value* mean = node.is("LayerNormalization") ? build.reduce("ReduceMean", x, axes, true) : nullptr;
  if (mean != nullptr) x = build.op("Sub", {x, mean});
  Value* variance = build.reduce("ReduceMean", build.op("Mul", {x, x}), axes, true);
  Value* epsilon = build.real(wide, node.get<float>("epsilon", 1e-5F));
  Value* deviation = build.op("Sqrt", {build.op("Add", {variance, epsilon})});
  Value* y =
      build.op("Mul", {build.cast(build.op("Div", {x, deviation}), node.output()->type()), node.input(1)});
  Values results = {node.input(2) != nullptr ? build.op("Add", {y, node.input(2)}) : y};
  const Attributes to_stash = {{"to", node.get<int64_t>("stash_type", 1)}};
  if (node.outputs.size() > 1) results.push_back(build.op("Cast", {mean}, to_stash));
  if (node.outputs.size() > 2)
    results.push_back(build.op("Cast", {build.op("Reciprocal", {deviation})}, to_stash));
  return results;
}

Values group_normalization(const Node& node, Builder& build) {
  Value* x = node.input(0);
  const auto groups = node.get<int64_t>("num_groups");
  Value* y = build.op("InstanceNormalization",
                      {build.op("Reshape", {x, build.integers(Integers{0, groups, -1})}),
                       filled(build, x->type(), groups, 1), filled(build, x->type(), groups, 0)},
                      {{"epsilon", node.get<float>("epsilon", 1e-5F)}});
  const auto restored = [&](Value* value) { return build.op("Reshape", {value, build.op("Shape", {x})}); };
  const bool per_channel = node.opset >= 21;
  Integers column(per_channel ? x->rank() - 1 : 2, 1);
  column[0] = -1;
  y = build.op("Mul",
               {per_channel ? restored(y) : y, build.op("Reshape", {node.input(1), build.integers(column)})});
  y = build.op("Add", {y, build.op("Reshape", {node.input(2), build.integers(column)})});
  return {per_channel ? y : restored(y)};
}

Values gelu(const Node& node, Builder& build) {
  Value* x = node.input(0);
  const auto times = [&](Value* value, double factor) {
    return build.op("Mul", {value, build.real(x->type(), factor)});
  };
  Value* gate = nullptr;
  if (node.get<std::string>("approximate") == "tanh") {
    Value* cubic = build.op("Mul", {build.op("Mul", {times(x, 0.044715), x}), x});
    gate = build.op("Tanh", {times(build.op("Add", {x, cubic}), std::sqrt(2 / std::numbers::pi))});
  } else {
    gate = build.op("Erf", {build.op("Div", {x, build.real(x->type(), std::numbers::sqrt2)})});
  }
  return {build.op("Mul", {times(x, 0.5), build.op("Add", {gate, build.real(x->type(), 1)})})};
}

Values mish(const Node& node, Builder& build) {
  return {build.op("Mul", {node.input(0), build.op("Tanh", {build.op("Softplus", {node.input(0)})})})};
}

Values swish(const Node& node, Builder& build) {
  Value* x = node.input(0);
  Value* scaled = build.op("Mul", {x, build.real(x->type(), node.get<float>("alpha", 1))});
  return {build.op("Mul", {x, build.op("Sigmoid", {scaled})})};
}

Values cast_like(const Node& node, Builder& build) {
  return {build.op("Cast", {node.input(0)}, {{"to", static_cast<int64_t>(node.output()->type())}})};
}

Values shape(const Node& node, Builder& build) {
  return {build.op("Slice", {build.op("Shape", {node.input(0)}), build.integer(axis_of(node, "start", 0)),
                             build.integer(axis_of(node, "end", node.input(0)->rank()))})};
}

Values split(const Node& node, Builder& build) {
  Value* x = node.input(0);
  const int64_t count = std::ssize(node.outputs);
  Value* axis = build.integer(axis_of(node, "axis", 0));
  const auto extent = x->shape()[axis_of(node, "axis", 0)].constant();
  Value* rounded_up =
      build.op("Add", {build.op("Gather", {build.op("Shape", {x}), axis}), build.integer(count - 1)});
  Value* length = build.op("Div", {rounded_up, build.integer(count)});
  const auto bound = [&](int64_t piece) {
    return extent ? build.integer(ceil_div(*extent, count) * piece)
                  : build.op("Mul", {length, build.integer(piece)});
  };
  Values pieces;
  for (int64_t i = 0; i < count; ++i) pieces.push_back(build.op("Slice", {x, bound(i), bound(i + 1), axis}));
  return pieces;
}

// Selects with a mask of rank 2.
Values trilu(const Node& node, Builder& build) {
  Value* x = node.input(0);
  Value* extents =
      build.op("Gather", {build.op("Shape", {x}), build.integers(Integers{x->rank() - 2, x->rank() - 1})});
  Values inputs = node.inputs;
  inputs[0] = build.op("Expand", {build.real(DataType::kFloat, 1), extents});
  Value* kept = build.cast(build.op("Trilu", inputs, node.attributes), DataType::kBool);
  return {build.op("Where", {kept, x, build.cast(build.real(DataType::kFloat, 0), x->type())})};
}

}  // namespace

std::vector<RewriteRecord> decompose_refused(Model& model, const Profile& profile, const Target& target) {
  // clang-format off
  static const std::map<std::string_view, Values (*)(const Node&, Builder&)> kRules = {
      {"LayerNormalization", normalization}, {"RMSNormalization", normalization},
      {"GroupNormalization", group_normalization}, {"Gelu", gelu}, {"Mish", mish}, {"Swish", swish},
      {"CastLike", cast_like}, {"Shape", shape}, {"Split", split}, {"Trilu", trilu}};
  // clang-format on
  const auto applies = [&](const Node* node) {
    if (!node->domain.empty() || !kRules.contains(node->op) || !refusal_of(*node, *target.tensorrt))
      return false;
    if (node->is("Split") && node->input(1) != nullptr) return false;
    return node->output() != nullptr && node->output()->type() != DataType::kUndefined &&
           node->input(0)->fact.shape.has_value();
  };
  std::vector<RewriteRecord> records;
  std::optional<Domain> domain;
  for (Graph* graph : all_graphs(model.graph())) {
    if (!target.tensorrt || std::ranges::none_of(graph->nodes, applies)) continue;
    if (!domain) domain = infer(model, profile);
    Builder build(model, *domain, *graph);
    for (Node* node : build.original()) {
      if (!applies(node)) {
        build.keep(node);
        continue;
      }
      build.set_prefix(node->output()->name);
      const Values results = kRules.at(node->op)(*node, build);
      for (size_t i = 0; i < results.size(); ++i) {
        if (node->output(i) != nullptr) build.define(node->output(i), results[i]);
      }
      records.push_back({"decomposition", node->op + " spelled out for this parser"});
    }
  }
  if (domain) remove_unused(model.graph());
  return records;
}

}  // namespace onnxfit
