#include "target/decompose.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "support/arithmetic.h"
#include "target/conformance.h"

namespace onnxfit {
namespace {

using Integers = std::vector<int64_t>;

// Writes the nodes that stand for one node.
class Spelling {
 public:
  Spelling(Model& model, Graph& graph, const Node& node) : model_(model), graph_(graph), node_(node) {}

  Value* operator()(const std::string& op, std::vector<Value*> inputs, Attributes attributes = {}) {
    Value* result = model_.new_value(node_.output()->name + "/" + op);
    graph_.nodes.push_back(model_.new_node({.op = op,
                                            .name = result->name,
                                            .inputs = std::move(inputs),
                                            .outputs = {result},
                                            .attributes = std::move(attributes)}));
    return result;
  }
  Value* integers(const Integers& values) {
    return constant(Tensor::of_integers(DataType::kInt64, {std::ssize(values)}, values));
  }
  Value* reals(DataType type, const Integers& dims, double value) {
    return constant(Tensor::of_reals(type, dims, std::vector<double>(dims.empty() ? 1 : dims[0], value)));
  }
  Value* real(double value) { return reals(node_.input(0)->type(), {}, value); }
  Value* cast(Value* value, DataType from, DataType to) {
    return from == to ? value : (*this)("Cast", {value}, {{"to", static_cast<int64_t>(to)}});
  }
  Value* mean(Value* value, const Integers& axes) {
    return model_.opset() >= 18 ? (*this)("ReduceMean", {value, integers(axes)})
                                : (*this)("ReduceMean", {value}, {{"axes", axes}});
  }
  // `last` was just written, and has no reader yet.
  void finish(Value* last, size_t output = 0) {
    if (node_.output(output) == nullptr) return;
    last->producer->outputs[0] = node_.output(output);
    node_.output(output)->producer = last->producer;
  }

 private:
  Value* constant(Tensor tensor) {
    Value* value = graph_.initializers.emplace_back(model_.new_value(node_.output()->name + "/constant"));
    value->initializer = std::move(tensor);
    return value;
  }

  Model& model_;
  Graph& graph_;
  const Node& node_;
};

int64_t axis_of(const Node& node, std::string_view attribute, int64_t otherwise) {
  const int64_t rank = node.input(0)->rank();
  const int64_t axis = node.get<int64_t>(attribute, otherwise);
  return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
}

// LayerNormalization and RMSNormalization. The statistics of halves are kept in float32.
void normalization(const Node& node, Spelling& emit) {
  const DataType type = node.input(0)->type();
  const DataType wide = bit_width(type) < 32 ? DataType::kFloat : type;
  Integers axes(node.input(0)->rank() - axis_of(node, "axis", -1));
  std::iota(axes.begin(), axes.end(), axis_of(node, "axis", -1));
  Value* x = emit.cast(node.input(0), type, wide);
  Value* mean = node.is("LayerNormalization") ? emit.mean(x, axes) : nullptr;
  if (mean != nullptr) x = emit("Sub", {x, mean});
  Value* variance = emit.mean(emit("Mul", {x, x}), axes);
  Value* deviation =
      emit("Sqrt", {emit("Add", {variance, emit.reals(wide, {}, node.get<float>("epsilon", 1e-5F))})});
  Value* y =
      emit("Mul", {emit.cast(emit("Div", {x, deviation}), wide, node.output()->type()), node.input(1)});
  emit.finish(node.input(2) != nullptr ? emit("Add", {y, node.input(2)}) : y);
  const Attributes to_stash = {{"to", node.get<int64_t>("stash_type", 1)}};
  if (node.output(1) != nullptr) emit.finish(emit("Cast", {mean}, to_stash), 1);
  if (node.output(2) != nullptr) emit.finish(emit("Cast", {emit("Reciprocal", {deviation})}, to_stash), 2);
}

void group_normalization(const Node& node, Spelling& emit) {
  Value* x = node.input(0);
  const auto groups = node.get<int64_t>("num_groups");
  Value* grouped = emit("Reshape", {x, emit.integers({0, groups, -1})});
  Value* y = emit("InstanceNormalization",
                  {grouped, emit.reals(x->type(), {groups}, 1), emit.reals(x->type(), {groups}, 0)},
                  {{"epsilon", node.get<float>("epsilon", 1e-5F)}});
  const bool per_channel = node.opset >= 21;
  Integers column(per_channel ? x->rank() - 1 : 2, 1);
  column[0] = -1;
  if (per_channel) y = emit("Reshape", {y, emit("Shape", {x})});
  y = emit("Mul", {y, emit("Reshape", {node.input(1), emit.integers(column)})});
  y = emit("Add", {y, emit("Reshape", {node.input(2), emit.integers(column)})});
  emit.finish(per_channel ? y : emit("Reshape", {y, emit("Shape", {x})}));
}

void gelu(const Node& node, Spelling& emit) {
  Value* x = node.input(0);
  Value* gate = nullptr;
  if (node.get<std::string>("approximate") == "tanh") {
    Value* cubic = emit("Mul", {emit("Mul", {emit("Mul", {x, emit.real(0.044715)}), x}), x});
    gate = emit("Tanh", {emit("Mul", {emit("Add", {x, cubic}), emit.real(std::sqrt(2 / std::numbers::pi))})});
  } else {
    gate = emit("Erf", {emit("Div", {x, emit.real(std::numbers::sqrt2)})});
  }
  Value* half = emit("Mul", {x, emit.real(0.5)});
  emit.finish(emit("Mul", {half, emit("Add", {gate, emit.real(1)})}));
}

void mish(const Node& node, Spelling& emit) {
  emit.finish(emit("Mul", {node.input(0), emit("Tanh", {emit("Softplus", {node.input(0)})})}));
}

void swish(const Node& node, Spelling& emit) {
  Value* scaled = emit("Mul", {node.input(0), emit.real(node.get<float>("alpha", 1))});
  emit.finish(emit("Mul", {node.input(0), emit("Sigmoid", {scaled})}));
}

void cast_like(const Node& node, Spelling& emit) {
  emit.finish(emit("Cast", {node.input(0)}, {{"to", static_cast<int64_t>(node.output()->type())}}));
}

void shape(const Node& node, Spelling& emit) {
  Value* all = emit("Shape", {node.input(0)});
  Value* start = emit.integers({axis_of(node, "start", 0)});
  emit.finish(emit("Slice", {all, start, emit.integers({axis_of(node, "end", node.input(0)->rank())})}));
}

void split(const Node& node, Spelling& emit) {
  const int64_t count = std::ssize(node.outputs);
  Value* axis = emit.integers({axis_of(node, "axis", 0)});
  const auto extent = node.input(0)->shape()[axis_of(node, "axis", 0)].constant();
  Value* length = nullptr;
  if (!extent) {
    Value* rounded_up =
        emit("Add", {emit("Gather", {emit("Shape", {node.input(0)}), axis}), emit.integers({count - 1})});
    length = emit("Div", {rounded_up, emit.integers({count})});
  }
  Value* start = emit.integers({0});
  for (int64_t i = 0; i < count; ++i) {
    Value* end = extent ? emit.integers({ceil_div(*extent, count) * (i + 1)})
                        : emit("Mul", {length, emit.integers({i + 1})});
    emit.finish(emit("Slice", {node.input(0), start, end, axis}), i);
    start = end;
  }
}

// Selects with a mask of rank 2.
void trilu(const Node& node, Spelling& emit) {
  Value* x = node.input(0);
  Value* extents = emit("Gather", {emit("Shape", {x}), emit.integers({x->rank() - 2, x->rank() - 1})});
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = emit("Expand", {emit.reals(DataType::kFloat, {}, 1), extents});
  Value* kept = emit.cast(emit("Trilu", inputs, node.attributes), DataType::kFloat, DataType::kBool);
  emit.finish(
      emit("Where", {kept, x, emit.cast(emit.reals(DataType::kFloat, {}, 0), DataType::kFloat, x->type())}));
}

}  // namespace

std::map<std::string, int64_t> decompose_refused(Model& model, const Target& target) {
  // clang-format off
  static const std::map<std::string_view, void (*)(const Node&, Spelling&)> kRules = {
      {"LayerNormalization", normalization}, {"RMSNormalization", normalization},
      {"GroupNormalization", group_normalization}, {"Gelu", gelu}, {"Mish", mish}, {"Swish", swish},
      {"CastLike", cast_like}, {"Shape", shape}, {"Split", split}, {"Trilu", trilu}};
  // clang-format on
  std::map<std::string, int64_t> replaced;
  if (!target.tensorrt) return replaced;
  const auto applies = [&](const Node& node) {
    if (!node.domain.empty() || !kRules.contains(node.op) || !refusal_of(node, *target.tensorrt))
      return false;
    if (node.is("Split") && node.input(1) != nullptr) return false;
    return node.output() != nullptr && node.output()->type() != DataType::kUndefined &&
           node.input(0)->fact.shape.has_value();
  };
  for (Graph* graph : all_graphs(model.graph())) {
    for (Node* node : std::exchange(graph->nodes, {})) {
      if (!applies(*node)) {
        graph->nodes.push_back(node);
        continue;
      }
      Spelling spelling(model, *graph, *node);
      kRules.at(node->op)(*node, spelling);
      ++replaced[node->op];
    }
  }
  return replaced;
}

}  // namespace onnxfit
