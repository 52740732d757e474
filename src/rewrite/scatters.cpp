#include "rewrite/scatters.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "ops/axes.h"
#include "ops/progression.h"

namespace onnxfit {
namespace {

constexpr int64_t kMaxStep = 8;

// Entries start, start + step, ... of the first axis are replaced.
struct Assignment {
  Value* data;
  Value* updates;
  Expr start, count;
  int64_t step;
};

std::optional<Assignment> assignment_of(const Node* node, const Context& context) {
  if (!has_trait(node, Operator::kScatters) || !shapes_known(*node) || node->get<std::string>("reduction", "none") != "none")
    return std::nullopt;
  const Shape& indices = node->inputs[1]->shape();
  if (indices.size() != 2 || indices[1] != 1 || node->inputs[0]->rank() != node->inputs[2]->rank()) return std::nullopt;
  const std::optional<Progression> places = progression_of(*node->inputs[1], context.model, context.domain);
  if (!places) return std::nullopt;
  const Assignment found = {node->inputs[0], node->inputs[2], places->start, indices[0], indices[0] == 1 ? 1 : places->step};
  const Expr size = found.data->shape().at(0);
  Domain& domain = context.domain;
  const bool is_regular = found.step == 1 ? domain.assume_at_most(0, found.start) && domain.assume_at_most(found.start + found.count, size)
                                          : found.step > 1 && found.step <= kMaxStep && found.start.constant() >= 0 &&
                                                found.start.constant() < found.step && domain.assume_equal(found.count * found.step, size);
  return is_regular ? std::optional(found) : std::nullopt;
}

// The order of axes in which the updates lie in memory. The work is done in that order.
Integers order_of(const Value& updates, Domain& domain) {
  Integers order = axes_between(0, updates.rank());
  if (!has_trait(updates.producer, Operator::kPermutes)) return order;
  for (const Factor& factor : signature_of(*updates.producer, domain)) order[factor.input(0)] = factor.output();
  return order;
}

using Assignments = std::unordered_map<const Value*, Assignment>;

Value* joined_pieces(Builder& build, const Assignment& last, const Assignments& all) {
  const Integers order = order_of(*last.updates, build.domain());
  const int axis = static_cast<int>(std::ranges::find(order, 0) - order.begin());
  const Expr size = last.data->shape()[0];
  Value* result = nullptr;
  if (last.step == 1) {
    Value* data = build.transpose(last.data, order);
    const Expr end = last.start + last.count;
    Values pieces = {build.transpose(last.updates, order)};
    if (last.start != 0) pieces.insert(pieces.begin(), build.slice(data, axis, 0, last.start));
    if (end != size) pieces.push_back(build.slice(data, axis, end, size - end));
    result = build.concat(pieces, axis, size);
  } else {
    // Earlier assignments with the same step fill the other places.
    Values slots(last.step);
    Value* data = nullptr;
    const Assignment* next = &last;
    for (int64_t i = 0; i < last.step && next != nullptr && next->step == last.step; ++i) {
      Value*& slot = slots.at(next->start.constant().value());
      if (slot == nullptr) slot = build.unsqueeze(build.transpose(next->updates, order), {axis + 1});
      data = next->data;
      next = all.contains(data) ? &all.at(data) : nullptr;
    }
    const Shape grouped = slots.at(last.start.constant().value())->shape();
    Shape whole = grouped;
    whole[axis + 1] = last.step;
    for (int64_t i = 0; i < last.step; ++i) {
      if (slots[i] == nullptr) slots[i] = build.slice(build.reshape(build.transpose(data, order), whole), axis + 1, i, 1);
    }
    whole.erase(whole.begin() + axis + 1);
    whole[axis] = size;
    result = build.reshape(build.concat(slots, axis + 1, last.step), whole);
  }
  Integers back(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return build.transpose(result, back);
}

}  // namespace

void join_regular_scatters(const Context& context, Graph& graph, const std::function<bool(const Value&)>& is_wanted) {
  Assignments found;
  for (const Node* node : graph.nodes) {
    if (!has_trait(node, Operator::kScatters) || !is_wanted(*node->output())) continue;
    const std::optional<Assignment> assignment = assignment_of(node, context);
    const int64_t elements = elements_of(node->output()->fact, over_profile(context.domain));
    if (assignment && context.journal.admit({"layout", "turned a scatter into slices", Numerics::kSameArithmetic, node->output()->name, elements, elements}))
      found.emplace(node->output(), *assignment);
  }
  if (found.empty()) return;
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const auto one = found.find(node.output());
    return one != found.end() ? Values{joined_pieces(build, one->second, found)} : Values();
  });
  remove_unused(graph);
}

}  // namespace onnxfit
