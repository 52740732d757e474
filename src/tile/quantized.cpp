#include "tile/quantized.h"

#include <algorithm>
#include <ranges>

namespace onnxfit {
namespace {

const Value& integers_of(const Node& node) {
  return has_trait(&node, Operator::kQuantizes) ? *node.output() : *node.inputs[0];
}

// Through the integers that `like` takes or gives, and back.
Value* rounded(Builder& build, Value* value, const Node& like) {
  Value* scale = like.inputs[1];
  Value* zero = like.input(2);
  if (zero == nullptr) {
    const Integers dims = constant_dims(scale->shape()).value();
    zero = build.constant(Tensor::of_integers(integers_of(like).type(), dims,
                                              Integers(product(scale->shape()).constant().value())));
  }
  Attributes attributes;
  if (const auto* axis = like.find<int64_t>("axis")) attributes["axis"] = *axis;
  value = build.multiple("QuantizeLinear", {value, scale, zero}, attributes, 1, like.domain)[0];
  return build.multiple("DequantizeLinear", {value, scale, zero}, attributes, 1, like.domain)[0];
}

bool has_one_scale(const Node& node) { return product(node.inputs[1]->shape()) == 1; }

bool can_round_again(const Node& node, int axis) {
  const Value& integers = integers_of(node);
  return shapes_known(node) && is_integer(integers.type()) && bit_width(integers.type()) <= 16 &&
         constant_dims(node.inputs[1]->shape()) &&
         (has_one_scale(node) ||
          (node.get<int64_t>("block_size") == 0 && axis_attribute(node, 1, integers.rank()) != axis));
}

// The quantisation that alone reads the value, and the clamp between them if there is one.
std::pair<const Node*, const Node*> quantization_of(const Value* value, const Uses& uses) {
  const Node* clamp = uses.only(value);
  if (!has_trait(clamp, Operator::kClamps) || clamp->inputs[0] != value) clamp = nullptr;
  if (clamp != nullptr) value = clamp->output();
  const Node* after = uses.only(value);
  return {has_trait(after, Operator::kQuantizes) && after->inputs[0] == value ? after : nullptr, clamp};
}

// From this opset, the pairs that ONNX Runtime adds name their type, which goes stale when it then turns int8
// into uint8.
constexpr int kOpsetOfNamedType = 21;

bool is_carried(const Node* node, unsigned trait) {
  return has_trait(node, trait) && can_round_again(*node, kNoAxis) && has_one_scale(*node) &&
         !integers_of(*node).initializer;
}

bool goes_stale(const Node& node) {
  return node.opset >= kOpsetOfNamedType && integers_of(node).type() == DataType::kInt8;
}

bool carries(const Node* node) {
  return node != nullptr && node->outputs.size() == 1 &&
         (has_trait(node, Operator::kReshapes | Operator::kPermutes | Operator::kPicks) ||
          operator_of(*node).stretches != nullptr || operator_of(*node).selections != nullptr);
}

}  // namespace

void round_beside_moves(Model& model, Domain& domain) {
  for (Graph* graph : all_graphs(model.graph())) {
    const Uses uses(*graph);
    // The quantisation that each move lacks after it, or before it.
    std::unordered_map<const Node*, const Node*> after;
    std::unordered_map<const Node*, const Node*> before;
    std::unordered_map<const Node*, const Node*> reached;  // by the dequantisation of its operand
    for (const Node* node : graph->nodes) {
      if (!carries(node) || !shapes_known(*node)) continue;
      const Node* source = node->inputs[0]->producer;
      if (reached.contains(source)) source = reached.at(source);
      const std::vector<Node*>& readers = uses.of(node->output());
      const auto quantizes = [](const Node* reader) { return has_trait(reader, Operator::kQuantizes); };
      if (!is_carried(source, Operator::kDequantizes) || std::ranges::any_of(readers, quantizes)) continue;
      reached[node] = source;
      // It crashes on a value that a subgraph reads.
      const auto has_body = [](const Node* reader) { return !reader->subgraphs().empty(); };
      if (goes_stale(*source) || std::ranges::any_of(readers, has_body)) after[node] = source;
    }
    for (const Node* node : graph->nodes | std::views::reverse) {
      if (!carries(node) || !shapes_known(*node) || after.contains(node)) continue;
      const Node* sink = uses.only(node->output());
      if (sink == nullptr || sink->inputs[0] != node->output()) continue;
      if (before.contains(sink)) sink = before.at(sink);
      const Node* source = node->inputs[0]->producer;
      if (is_carried(sink, Operator::kQuantizes) && goes_stale(*sink) &&
          !has_trait(source, Operator::kDequantizes) && !after.contains(source))
        before[node] = sink;
    }
    if (after.empty() && before.empty()) continue;
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      if (!after.contains(&node) && !before.contains(&node)) return Values();
      Values inputs = node.inputs;
      if (before.contains(&node)) inputs[0] = rounded(build, inputs[0], *before.at(&node));
      Value* result = build.clone(node, inputs, {node.output()->shape()})[0];
      return Values{after.contains(&node) ? rounded(build, result, *after.at(&node)) : result};
    });
  }
}

QuantizedGroups::QuantizedGroups(const Graph& graph, const Uses& uses) {
  for (const Node* node : graph.nodes) {
    Group group{node};
    for (const Value* input : node->inputs)
      group.before.push_back(
          input != nullptr && has_trait(input->producer, Operator::kDequantizes) ? input->producer : nullptr);
    if (std::ranges::count(group.before, nullptr) == std::ssize(group.before) || node->outputs.size() != 1 ||
        has_trait(node, Operator::kMoves | Operator::kClamps))
      continue;
    std::tie(group.after, group.clamp) = quantization_of(node->output(), uses);
    if (group.after != nullptr) groups_.emplace(node->output(), std::move(group));
  }
}

bool QuantizedGroups::allows(const Node& node, const Factor& factor) const {
  const auto found = groups_.find(node.output());
  if (found == groups_.end()) return true;
  const Group& group = found->second;
  if (factor.kind != Factor::Kind::kMap || !can_round_again(*group.after, factor.output())) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (factor.input(i) == kNoAxis || node.inputs[i] == nullptr) continue;
    // A runtime quantises float weights itself, by their range, and needs the others to be constants.
    const Node* before = group.before[i];
    if (before == nullptr ? node.inputs[i]->initializer.has_value()
                          : before->inputs[0]->initializer || !can_round_again(*before, factor.input(i)))
      return false;
  }
  return true;
}

void QuantizedGroups::restore(Model& model, Domain& domain, Graph& graph) const {
  if (groups_.empty()) return;
  for (Graph* one : all_graphs(graph)) {
    const Uses uses(*one);
    replace_nodes(model, domain, *one, [&](const Node& node, Builder& build) {
      auto found = groups_.find(node.output());
      if (found == groups_.end()) found = groups_.find(node.tile_of);
      if (found == groups_.end() || node.op != found->second.node->op || !shapes_known(node)) return Values();
      const Group& group = found->second;
      Values inputs = node.inputs;
      for (size_t i = 0; i < std::min(inputs.size(), group.before.size()); ++i) {
        if (group.before[i] != nullptr && !has_trait(inputs[i]->producer, Operator::kDequantizes) &&
            can_round_again(*group.before[i], kNoAxis))
          inputs[i] = rounded(build, inputs[i], *group.before[i]);
      }
      const bool is_followed =
          quantization_of(node.output(), uses).first != nullptr || !can_round_again(*group.after, kNoAxis);
      if (inputs == node.inputs && is_followed) return Values();
      Value* result = build.clone(node, inputs, {node.output()->shape()})[0];
      if (is_followed) return Values{result};
      if (group.clamp != nullptr) {
        Values operands = group.clamp->inputs;
        operands[0] = result;
        result = build.clone(*group.clamp, operands, {result->shape()})[0];
      }
      return Values{rounded(build, result, *group.after)};
    });
  }
  // Where such a result now holds rounded numbers, it no longer has the meaning of its name.
  for (const Node* node : graph.nodes) {
    const auto found = groups_.find(node->output());
    if (found != groups_.end() && node->op != found->second.node->op) node->output()->name += "/rounded";
  }
}

}  // namespace onnxfit
