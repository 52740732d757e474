#include "rewrite/repeats.h"

#include "ops/roles.h"

namespace onnxfit {
namespace {

Shape batch_of(const Value* value) { return {value->shape().begin(), value->shape().end() - 2}; }
Shape matrix_of(const Value* value) { return {value->shape().end() - 2, value->shape().end()}; }

// The node that repeats the matrices, if the operand is its result with other batch axes.
const Node* repetition_under(const Value* operand, const Uses& uses) {
  const Node* reshape = operand->producer;
  if (!has_trait(reshape, Operator::kReshapes) || uses.only(operand) == nullptr) return nullptr;
  const Value* copies = reshape->inputs[0];
  const Node* repeat = copies->producer;
  if (!has_trait(repeat, Operator::kRepeats) || !shapes_known(*repeat) || uses.only(copies) == nullptr)
    return nullptr;
  const Value* source = repeat->inputs[0];
  return source->rank() > 2 && source->rank() == copies->rank() && source->shape() != copies->shape() &&
                 matrix_of(source) == matrix_of(copies) && matrix_of(copies) == matrix_of(operand)
             ? repeat
             : nullptr;
}

}  // namespace

void read_repeats_in_place(const Context& context, Graph& graph) {
  const Uses uses(graph);
  const auto in_place = [&](const Node& node, Builder& build) {
    if (!is_matrix_product(&node)) return Values();
    Value* left = node.inputs[0];
    const Value* right = node.inputs[1];
    if (left->rank() <= 2 || right->rank() <= 2 || batch_of(left) != batch_of(right) ||
        has_trait(left->producer, Operator::kDequantizes))
      return Values();
    const Node* repeat = repetition_under(right, uses);
    if (repeat == nullptr ||
        !context.journal.admit({"fusion", "read repeated heads in place", Numerics::kSameArithmetic}))
      return Values();
    const Shape batch = batch_of(repeat->output());
    Value* grouped = build.reshape(left, joined(batch, matrix_of(left)));
    Value* product =
        build.shaped("MatMul", {grouped, repeat->inputs[0]}, {}, joined(batch, matrix_of(node.output())));
    return Values{build.reshape(product, node.output()->shape())};
  };
  if (replace_nodes(context.model, context.domain, graph, in_place)) remove_unused(graph);
}

}  // namespace onnxfit
