#include "fuse/prepare.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "ops/forms/forms.h"
#include "ops/roles.h"
#include "program/program.h"
#include "rewrite/decompose.h"
#include "rewrite/layouts.h"

namespace onnxfit {
namespace {

constexpr int kMaxLayoutsToAttention = 12;
constexpr int64_t kLeastRow = 32;
constexpr int64_t kLeastWorthPreparing = 1 << 18;

struct Projection {
  Value* x;
  Value* matrix;
  Value* bias;
  const Value* result;
};

std::optional<Projection> projection_under(const Value* operand, const Uses& uses, const Model& model) {
  for (int i = 0; i < kMaxLayoutsToAttention && is_layout(operand->producer) && uses.only(operand) != nullptr;
       ++i)
    operand = operand->producer->inputs[0];
  const auto is_weight = [&](const Value* value, int rank) {
    return is_constant_weight(*value, model) && value->rank() == rank;
  };
  const Node* node = operand->producer;
  Value* bias = nullptr;
  if (uses.only(operand) == nullptr) return std::nullopt;
  if (arithmetic_of(node) == Operator::Arithmetic::kAdd) {
    const size_t side = is_weight(node->inputs[0], 1) ? 0 : 1;
    bias = node->inputs[side];
    if (!is_weight(bias, 1) || uses.only(node->inputs[1 - side]) == nullptr) return std::nullopt;
    node = node->inputs[1 - side]->producer;
  }
  if (!is_matrix_product(node) || !is_weight(node->inputs[1], 2) ||
      (bias != nullptr && bias->shape()[0] != node->inputs[1]->shape()[1]))
    return std::nullopt;
  return Projection{node->inputs[0], node->inputs[1], bias, operand};
}

// The runtime joins the weights as it loads them.
Value* merged(Builder& build, const std::vector<Projection>& all) {
  Values matrices;
  Values biases;
  Expr width = 0;
  for (const Projection& one : all) {
    const Expr own = one.matrix->shape()[1];
    matrices.push_back(one.matrix);
    biases.push_back(one.bias != nullptr ? one.bias : build.filled(one.x->type(), own.constant().value(), 0));
    width = width + own;
  }
  Value* product = build.op("MatMul", {all.front().x, build.concat(matrices, 1, width)});
  const bool has_bias = std::ranges::any_of(all, [](const Projection& one) { return one.bias != nullptr; });
  return has_bias ? build.op("Add", {product, build.concat(biases, 0, width)}) : product;
}

}  // namespace

void merge_projections(const Context& context, Graph& graph, int64_t max_elements) {
  const Uses uses(graph);
  std::unordered_map<const Value*, std::vector<Projection>> siblings;
  for (const Node* node : graph.nodes) {
    if (!is_form(node, "KernelAttention")) continue;
    std::vector<Projection> all;
    for (const Value* operand : std::span(node->inputs).first(3)) {
      const std::optional<Projection> one = projection_under(operand, uses, context.model);
      if (one && std::ranges::count(all, one->result, &Projection::result) == 0) all.push_back(*one);
    }
    // In cross-attention only K and V share their source.
    const Value* source = all.size() == 3 && all[0].x == all[1].x ? all[0].x
                          : all.empty()                           ? nullptr
                                                                  : all.back().x;
    std::erase_if(all, [&](const Projection& one) { return one.x != source; });
    int64_t elements = 0;
    for (const Projection& one : all)
      elements = saturating_add(elements, elements_of(one.result->fact, over_profile(context.domain)));
    if (all.size() < 2 || elements > max_elements ||
        !context.journal.admit({"fusion", "merged an attention's projections", Numerics::kReassociated,
                                all.front().result->name, elements, elements}))
      continue;
    for (const Projection& one : all) siblings[one.result] = all;
  }
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const auto found = siblings.find(node.output());
    if (found == siblings.end()) return Values();
    const std::vector<Projection>& all = found->second;
    Value* whole =
        build.once({all.front().x}, all.front().result->name, [&] { return Values{merged(build, all)}; })[0];
    Expr start = 0;
    for (auto one = all.begin(); one->result != node.output(); ++one) start = start + one->matrix->shape()[1];
    return Values{build.slice(whole, whole->rank() - 1, start, node.output()->shape().back())};
  });
  remove_unused(graph);
}

void open_einsums(const Context& context) {
  const auto is_wanted = [&](const Node& node) {
    return context.journal.remaining() > 0 && has_trait(&node, Operator::kContracts) &&
           elements_of(node.inputs[0]->fact, over_profile(context.domain)) >= kLeastWorthPreparing &&
           std::ranges::count(workspace_of(node), Workspace::Kind::kTransposed, &Workspace::kind) > 0;
  };
  decompose(context.model, context.domain, is_wanted, [&](const Node& node) {
    context.journal.admit({"decomposition", node.op + " spelled out, so that its transposes are fused",
                           Numerics::kReassociated});
  });
}

void open_foreign_norms(const Context& context) {
  const auto is_wanted = [&](const Node& node) {
    return context.journal.remaining() > 0 && is_ahead_of_standard(node);
  };
  decompose(context.model, context.domain, is_wanted, [&](const Node& node) {
    context.journal.admit(
        {"decomposition", node.op + " spelled out, so that it is fused", Numerics::kReassociated});
  });
}

void fold_rows_first(const Context& context, Graph& graph) {
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const Operator& op = operator_of(node);
    if (!op.fold.exact || op.element == nullptr || !shapes_known(node)) return Values();
    Value* x = node.inputs[0];
    const Signature factors = signature_of(node, context.domain);
    const int64_t elements = elements_of(x->fact, over_profile(context.domain));
    const int64_t row = x->rank() > 1 ? x->shape().back().constant().value_or(0) : 0;
    if (elements < kLeastWorthPreparing || row < kLeastRow || row > program::kLongestRow ||
        !has_trait(x->producer, Operator::kElementwise) ||
        std::ranges::count(factors, Factor::Kind::kReduce, &Factor::kind) < 2 ||
        factors.back().kind != Factor::Kind::kReduce ||
        !context.journal.admit({"fusion", "took a maximum along rows first", Numerics::kSameArithmetic,
                                x->name, elements, elements / row}))
      return Values();
    Values inputs = node.inputs;
    inputs[0] = build.reduce(node.op, x, {x->rank() - 1}, true);
    return build.clone(node, inputs);
  });
}

}  // namespace onnxfit
