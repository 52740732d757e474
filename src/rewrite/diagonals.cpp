#include "rewrite/diagonals.h"

#include <algorithm>
#include <deque>

#include "analysis/sizes.h"
#include "ops/axes.h"
#include "ops/progression.h"
#include "ops/roles.h"

namespace onnxfit {
namespace {

// A lookup takes about as long as this many nodes.
constexpr int kLeastNodes = 6;

struct Distances {
  Value* matrix;
  Expr least, count;
  std::vector<const Node*> nodes = {};  // that depend on nothing else, in order
};

std::optional<Distances> distances_in(const Node& node, const Context& context) {
  if (arithmetic_of(&node) != Operator::Arithmetic::kSubtract || !shapes_known(node) ||
      node.output()->type() != DataType::kInt64)
    return std::nullopt;
  const Expr first = product(node.inputs[0]->shape());
  const Expr second = product(node.inputs[1]->shape());
  if (product(node.output()->shape()) != first * second) return std::nullopt;
  const auto a = progression_of(*node.inputs[0], context.model, context.domain);
  const auto b = progression_of(*node.inputs[1], context.model, context.domain);
  if (!a || !b || a->step != 1 || b->step != 1) return std::nullopt;
  return Distances{node.output(), a->start - b->start - second + 1, maximum(first + second - 1, 0)};
}

// A tensor of one number, before it was repeated.
Value* single(Value* value) {
  if (has_trait(value->producer, Operator::kRepeats)) value = value->producer->inputs[0];
  return value->fact.shape && product(value->shape()) == 1 ? value : nullptr;
}

}  // namespace

void tabulate_diagonals(const Context& context, Graph& graph,
                        const std::function<bool(const Value&)>& is_wanted) {
  std::deque<Distances> all;
  std::unordered_map<const Value*, Distances*> roots;
  for (const Node* node : graph.nodes) {
    if (why_opaque(*node) || !shapes_known(*node) || node->outputs.size() != 1 || node->inputs.empty())
      continue;
    const auto known =
        std::ranges::find_if(node->inputs, [&](const Value* input) { return roots.contains(input); });
    if (known == node->inputs.end()) {
      const std::optional<Distances> found =
          is_wanted(*node->output()) ? distances_in(*node, context) : std::nullopt;
      if (found) roots[node->output()] = &all.emplace_back(*found);
      continue;
    }
    Distances* root = roots.at(*known);
    const auto is_inside = [&](const Value* input) {
      return roots.contains(input) && roots.at(input) == root && input->shape() == root->matrix->shape();
    };
    const auto is_plain = [&](Value* input) {
      return input == nullptr || is_inside(input) || single(input) != nullptr;
    };
    const bool follows = is_row_lookup(node) ? is_inside(node->inputs[1]) && !roots.contains(node->inputs[0])
                                             : has_trait(node, Operator::kElementwise) &&
                                                   node->output()->shape() == root->matrix->shape() &&
                                                   std::ranges::all_of(node->inputs, is_plain);
    if (!follows) continue;
    roots[node->output()] = root;
    root->nodes.push_back(node);
  }

  std::unordered_map<const Value*, Value*> tables;
  for (const Distances& root : all) {
    const int64_t elements = elements_of(root.matrix->fact, over_profile(context.domain));
    if (std::ssize(root.nodes) >= kLeastNodes &&
        context.journal.admit({"algebra", "computed a matrix once for each diagonal",
                               Numerics::kSameArithmetic, root.matrix->name, elements,
                               context.domain.ranges().upper(root.count)}))
      tables[root.matrix] = nullptr;
  }
  if (tables.empty()) return;
  const Uses uses(graph);
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const auto found = roots.find(node.output());
    if (found == roots.end() || found->second->matrix == node.output() ||
        !tables.contains(found->second->matrix))
      return Values();
    const Distances& root = *found->second;
    if (tables.at(root.matrix) == nullptr) tables[root.matrix] = build.range(root.least, root.count);
    Values inputs = node.inputs;
    for (Value*& input : inputs) {
      if (input != nullptr)
        input = tables.contains(input) ? tables.at(input)
                : is_row_lookup(&node) ? input
                                       : build.reshape(single(input), {});
    }
    Value* table = tables[node.output()] = build.clone(node, inputs)[0];
    Value* places = build.once({root.matrix}, "diagonals", [&] {
      return Values{build.op("Sub", {root.matrix, build.scalar(root.least)})};
    })[0];
    if (!is_row_lookup(&node) || !has_trait(uses.only(node.output()), Operator::kPermutes))
      return Values{build.op("Gather", {table, places})};
    // The reader's transpose then cancels.
    Value* by_column = build.op("Gather", {build.transpose(table, {1, 0}), places}, {{"axis", int64_t{1}}});
    Integers order = axes_between(1, by_column->rank());
    order.push_back(0);
    return Values{build.transpose(by_column, order)};
  });
  remove_unused(graph);
}

}  // namespace onnxfit
