#include "verify/confine.h"

#include <algorithm>
#include <array>
#include <limits>

namespace onnxfit {
namespace {

constexpr double kFirstInfinite = 65520;  // halfway from the largest float16 to 2^16
constexpr double kLeastNormal = 0x1p-14;
constexpr double kSubnormalStep = 0x1p-24;

bool only_moves(const Node& node) {
  constexpr std::array<std::string_view, 14> kMoves = {
      "Concat", "Expand", "Flatten", "Gather", "Identity",  "Pad",       "Reshape",
      "Slice",  "Split",  "Squeeze", "Tile",   "Transpose", "Unsqueeze", "Where"};
  return std::ranges::any_of(kMoves, [&](std::string_view op) { return node.is(op); });
}

class Confiner {
 public:
  explicit Confiner(Model& model) : model_(model) {}

  void confine(Graph& graph) {
    graph_ = &graph;
    for (Node* node : std::exchange(graph.nodes, {})) {
      graph.nodes.push_back(node);
      if (only_moves(*node)) continue;
      for (Value*& result : node->outputs) {
        if (result == nullptr || result->type() != DataType::kFloat16) continue;
        Value* confined = std::exchange(result, model_.new_value("unconfined"));
        result->producer = node;
        result->declaration = confined->declaration;  // all that is known of an unknown operator's result
        add("Cast", {in_range(op("Cast", {result}, to(DataType::kFloat)))}, to(DataType::kFloat16), confined);
      }
    }
  }

 private:
  static Attributes to(DataType type) { return {{"to", static_cast<int64_t>(type)}}; }

  // Selections, because a runtime folds plain factors into the weights of their neighbours.
  Value* in_range(Value* x) {
    Value* size = op("Abs", {x});
    Value* stepped = op("Mul", {op("Round", {op("Mul", {x, steps_in_one_})}), step_});
    Value* finite = op("Where", {op("Less", {size, least_normal_}), stepped, x});
    return op("Where", {op("Less", {size, first_infinite_}), finite, op("Mul", {x, infinity_})});
  }

  Value* add(const char* name, std::vector<Value*> inputs, Attributes attributes, Value* result) {
    Node node{
        .op = name, .inputs = std::move(inputs), .outputs = {result}, .attributes = std::move(attributes)};
    graph_->nodes.push_back(model_.new_node(std::move(node)));
    return result;
  }

  Value* op(const char* name, std::vector<Value*> inputs, Attributes attributes = {}) {
    return add(name, std::move(inputs), std::move(attributes), model_.new_value("confining"));
  }

  Value* constant(double number) {
    Value* value = model_.graph().initializers.emplace_back(model_.new_value("confining"));
    value->initializer = Tensor::of_reals(DataType::kFloat, {}, {&number, 1});
    return value;
  }

  Model& model_;
  Graph* graph_ = nullptr;
  Value* first_infinite_ = constant(kFirstInfinite);
  Value* infinity_ = constant(std::numeric_limits<double>::infinity());
  Value* least_normal_ = constant(kLeastNormal);
  Value* step_ = constant(kSubnormalStep);
  Value* steps_in_one_ = constant(1 / kSubnormalStep);
};

}  // namespace

bool computes_in(const Model& model, DataType type) {
  const auto has_type = [&](const Value* value) { return value != nullptr && value->type() == type; };
  return std::ranges::any_of(all_graphs(model.graph()), [&](const Graph* graph) {
    return std::ranges::any_of(
        graph->nodes, [&](const Node* node) { return std::ranges::any_of(node->outputs, has_type); });
  });
}

void confine_fp16(Model& model) {
  Confiner confiner(model);
  for (Graph* graph : all_graphs(model.graph())) confiner.confine(*graph);
}

}  // namespace onnxfit
