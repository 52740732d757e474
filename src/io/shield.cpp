#include "io/shield.h"

#include <algorithm>

#include "ir/copy.h"

namespace onnxfit {
namespace {

constexpr int kLeastOpset = 13;
constexpr size_t kRankOfFilters = 4;
constexpr int64_t kLeastMatrixElements = 4096;

Value* add_node(Model& model, Graph& graph, const std::string& op, std::vector<Value*> inputs,
                Attributes attributes = {}) {
  Value* result = model.new_value("onnxfit/shield/" + op);
  graph.nodes.push_back(model.new_node({.op = op,
                                        .name = result->name,
                                        .inputs = std::move(inputs),
                                        .outputs = {result},
                                        .attributes = std::move(attributes)}));
  return result;
}

// It gives results of the right types, and of ranks that no runtime can infer.
Graph* branch_not_taken(Model& model, const std::vector<Value*>& outputs, Value* sequence) {
  Graph* branch = model.new_graph("never");
  Value* nothing = add_node(model, *branch, "ConcatFromSequence", {sequence}, {{"axis", int64_t{0}}});
  for (const Value* output : outputs) {
    const DataType type = output->declaration.value().type;
    branch->outputs
        .emplace_back(add_node(model, *branch, "Cast", {nothing}, {{"to", static_cast<int64_t>(type)}}))
        ->declaration = {type};
  }
  return branch;
}

bool reads(const Node& node, const Node& source) {
  return node.inputs.size() == 1 && node.inputs == source.outputs;
}

}  // namespace

bool can_shield(const Model& model) {
  const Graph& graph = model.graph();
  const auto is_plain = [&](const Value* output) {
    const DataType type = output->declaration ? output->declaration->type : DataType::kUndefined;
    return output->producer != nullptr && std::ranges::count(graph.outputs, output) == 1 &&
           type != DataType::kUndefined && type < DataType::kBfloat16;
  };
  return model.opset() >= kLeastOpset && !graph.outputs.empty() &&
         std::ranges::all_of(graph.outputs, is_plain);
}

Model shielded(const Model& model) {
  Model copy = copy_of(model);
  Graph& outer = copy.graph();
  Graph& inner = *copy.new_graph("shielded");
  // A runtime's optimiser wants filters and small constants inside, and it would hold a matrix there twice.
  const auto defaults = std::ranges::stable_partition(outer.initializers, [&](const Value* weight) {
    const Tensor& tensor = weight->initializer.value();
    const bool is_matrix = tensor.dims.size() >= 2 && tensor.dims.size() < kRankOfFilters &&
                           tensor.elements() >= kLeastMatrixElements;
    return is_matrix || std::ranges::count(outer.inputs, weight) > 0;
  });
  inner.initializers.assign(defaults.begin(), defaults.end());
  outer.initializers.erase(defaults.begin(), defaults.end());
  inner.nodes = std::exchange(outer.nodes, {});
  inner.outputs = outer.outputs;
  for (Value*& output : outer.outputs) {
    Value* inside = std::exchange(output, copy.new_value(output->name + "/shielded"));
    std::swap(inside->name, output->name);
    output->declaration = inside->declaration;
  }

  Value* sequence = add_node(copy, outer, "SequenceEmpty", {});
  Value* length = add_node(copy, outer, "SequenceLength", {sequence});
  Value* always = add_node(copy, outer, "Equal", {length, length});
  add_node(copy, inner, "SequenceLength", {sequence});
  outer.nodes.push_back(
      copy.new_node({.op = "If",
                     .name = "onnxfit/shield",
                     .inputs = {always},
                     .outputs = outer.outputs,
                     .attributes = {{"then_branch", &inner},
                                    {"else_branch", branch_not_taken(copy, outer.outputs, sequence)}}}));
  return copy;
}

void remove_shield(Model& model) {
  Graph& outer = model.graph();
  const std::vector<Node*> nodes = outer.nodes;
  if (nodes.size() != 4 || !nodes[0]->is("SequenceEmpty") || !nodes[1]->is("SequenceLength") ||
      !reads(*nodes[1], *nodes[0]) || !nodes[2]->is("Equal") ||
      nodes[2]->inputs != std::vector(2, nodes[1]->output()) || !nodes[3]->is("If") ||
      !reads(*nodes[3], *nodes[2]) || nodes[3]->outputs != outer.outputs)
    return;
  const Graph* inner = nodes[3]->get<Graph*>("then_branch");
  if (inner == nullptr || inner->outputs.size() != outer.outputs.size()) return;
  const Uses uses(*inner);
  const Node* reader = uses.only(nodes[0]->output());
  const auto is_used = [&](const Value* value) { return uses.is_output(value) || !uses.of(value).empty(); };
  const auto is_own = [&](const Value* output) {
    return std::ranges::count(inner->nodes, output->producer) > 0 &&
           std::ranges::count(inner->outputs, output) == 1;
  };
  if (reader == nullptr || !reader->is("SequenceLength") || is_used(reader->output()) ||
      is_used(nodes[1]->output()) || is_used(nodes[2]->output()) ||
      !std::ranges::all_of(inner->outputs, is_own))
    return;

  for (size_t i = 0; i < outer.outputs.size(); ++i) {
    std::swap(inner->outputs[i]->name, outer.outputs[i]->name);
    inner->outputs[i]->declaration = outer.outputs[i]->declaration;
  }
  outer.outputs = inner->outputs;
  outer.nodes = inner->nodes;
  std::erase(outer.nodes, reader);
  outer.initializers.insert(outer.initializers.end(), inner->initializers.begin(), inner->initializers.end());
  model.avoids_memory_pattern = true;
}

}  // namespace onnxfit
