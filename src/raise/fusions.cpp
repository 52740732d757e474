#include "raise/fusions.h"

#include <algorithm>

#include "analysis/inference.h"
#include "ops/forms/forms.h"
#include "raise/raise.h"

namespace onnxfit {
namespace {

using enum Operator::Arithmetic;

// Of norms and GELUs, and whether each is a norm.
std::vector<std::pair<Fusion, bool>> spellings_of_forms(Model& model, Domain& domain) {
  Spellings spellings = raise_forms(model, domain);
  std::vector<std::pair<Fusion, bool>> all;
  for (auto& [form, nodes] : spellings.replaced(model)) {
    if (!Norm::of(form) && !Gelu::of(form)) continue;
    std::erase_if(nodes, [](const Node* node) { return node->domain == kFormDomain; });
    all.emplace_back(std::move(nodes), Norm::of(form).has_value());
  }
  spellings.restore(model, [](const Node&, const Node&) { return false; });
  return all;
}

bool is_binary(const Node* node, Operator::Arithmetic kind) {
  return arithmetic_of(node) == kind && node->inputs.size() == 2;
}

// MatMulInteger, its Cast, the product with the two scales, and perhaps a bias.
Fusion dequantized_product(const Node& node, const Uses& uses) {
  const Node* cast = uses.only(node.output());
  const Node* scaled = has_trait(cast, Operator::kConverts) ? uses.only(cast->output()) : nullptr;
  if (!is_binary(scaled, kMultiply)) return {};
  const Node* scales = scaled->inputs[scaled->inputs[0] == cast->output() ? 1 : 0]->producer;
  if (!is_binary(scales, kMultiply)) return {};
  Fusion nodes = {scaled, scales, cast, &node};
  const Node* biased = uses.only(scaled->output());
  const auto is_weight = [](const Value* value) { return value->initializer.has_value(); };
  if (is_binary(biased, kAdd) && std::ranges::any_of(biased->inputs, is_weight))
    nodes.insert(nodes.begin(), biased);
  return nodes;
}

bool scales_by_constant(const Node* node) {
  const auto is_scalar = [&](size_t input) {
    return node->inputs[input]->fact.constant_scalar().has_value();
  };
  return (is_binary(node, kMultiply) && (is_scalar(0) || is_scalar(1))) ||
         (is_binary(node, kDivide) && is_scalar(1));
}

// A MatMul, and the constants that scale its operands or its result.
Fusion scaled_product(const Node& node, const Uses& uses) {
  Fusion nodes = {&node};
  if (const Node* after = uses.only(node.output()); scales_by_constant(after))
    nodes.insert(nodes.begin(), after);
  for (const Value* input : node.inputs) {
    if (scales_by_constant(input->producer) && uses.only(input) == &node) nodes.push_back(input->producer);
  }
  return nodes;
}

// x * Sigmoid(x), or x * Sigmoid(x * constant).
Fusion sigmoid_gate(const Node& node, const Uses& uses) {
  const Node* gate = uses.only(node.output());
  if (!is_binary(gate, kMultiply)) return {};
  if (std::ranges::count(gate->inputs, node.inputs[0]) > 0) return {gate, &node};
  const Node* scale = node.inputs[0]->producer;
  return scales_by_constant(scale) &&
                 std::ranges::find_first_of(scale->inputs, gate->inputs) != scale->inputs.end()
             ? Fusion{gate, &node, scale}
             : Fusion();
}

// The sum that only this norm reads, if the runtime can tell that it broadcasts nothing.
const Node* skip_connection(const Fusion& norm, const Uses& uses) {
  const auto is_inside = [&](const Node* node) { return std::ranges::count(norm, node) > 0; };
  for (const Node* node : norm) {
    const Node* sum = node->input(0) != nullptr ? node->inputs[0]->producer : nullptr;
    if (!is_inside(sum) && is_binary(sum, kAdd) && shapes_known(*sum) && sum->output()->rank() == 3 &&
        std::ranges::all_of(uses.of(sum->output()), is_inside) &&
        look_alike(*sum->inputs[0], *sum->inputs[1]))
      return sum;
  }
  return nullptr;
}

// What runtimes fuse around this node, besides the forms.
Fusion fused_around(const Node& node, const Uses& uses) {
  if (!shapes_known(node)) return {};
  if (node.is("MatMulInteger")) return dequantized_product(node, uses);
  if (node.is("MatMul")) return scaled_product(node, uses);
  return node.is("Sigmoid") ? sigmoid_gate(node, uses) : Fusion();
}

}  // namespace

bool look_alike(const Value& a, const Value& b) {
  if (a.shape() != b.shape()) return false;
  const auto dims_of = [](const Value& value) {
    return value.declaration.value_or(Declaration()).dims.value_or(std::vector<Declaration::Dim>());
  };
  const auto is_same = [](const Declaration::Dim& one, const Declaration::Dim& other) {
    return one.size == other.size && one.name == other.name && (one.size >= 0 || !one.name.empty());
  };
  return constant_dims(a.shape()) ||
         (!dims_of(a).empty() && std::ranges::equal(dims_of(a), dims_of(b), is_same));
}

std::vector<Fusion> find_fusions(Model& model, Domain& domain) {
  std::unordered_map<const Node*, std::pair<Fusion, bool>> spelled;
  for (const auto& one : spellings_of_forms(model, domain)) spelled.emplace(one.first.front(), one);
  std::vector<Fusion> all;
  for (const Graph* graph : reachable_graphs(model.graph())) {
    const Uses uses(*graph);
    for (const Node* node : graph->nodes) {
      const auto found = spelled.find(node);
      Fusion& nodes =
          all.emplace_back(found != spelled.end() ? found->second.first : fused_around(*node, uses));
      const Node* sum =
          found != spelled.end() && found->second.second ? skip_connection(nodes, uses) : nullptr;
      if (sum != nullptr) nodes.push_back(sum);
    }
  }
  std::erase_if(all, [](const Fusion& nodes) { return nodes.size() < 2; });
  return all;
}

}  // namespace onnxfit
