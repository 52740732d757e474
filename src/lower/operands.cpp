#include "lower/operands.h"

#include "analysis/inference.h"
#include "ops/axes.h"
#include "ops/roles.h"
#include "rewrite/decompose.h"
#include "target/conformance.h"

namespace onnxfit {
namespace {

// Joins no more pieces ahead than it must, since each of those is copied once more.
Value* join_in_tree(const Node& node, Builder& build, size_t most) {
  const int axis = axis_attribute(node, 0, node.output()->rank());
  Values pieces = node.inputs;
  while (pieces.size() > most) {
    Values fewer;
    for (std::span<Value*> left = pieces; !left.empty();) {
      const size_t all = fewer.size() + left.size();
      const size_t count = all > most ? std::min({most, left.size(), all - most + 1}) : 1;
      const Values group(left.begin(), left.begin() + static_cast<int64_t>(count));
      Expr length = 0;
      for (const Value* piece : group) length = length + piece->shape()[axis];
      fewer.push_back(build.concat(group, axis, length));
      left = left.subspan(count);
    }
    pieces = std::move(fewer);
  }
  return build.concat(pieces, axis, node.output()->shape()[axis]);
}

}  // namespace

void narrow_wide_nodes(const Context& context, const Target& target) {
  if (target.max_operands.empty()) return;
  const auto is_wanted = [&](const Node& node) {
    return context.journal.remaining() > 0 && has_too_many_operands(node, target);
  };
  const auto note = [&](const Node& node) {
    context.journal.admit({"decomposition", fmt::format("{} in steps of at most {} operands", node.op,
                                                        target.max_operands.at(node.op))});
  };
  decompose(context.model, context.domain, is_wanted, note);
  for (Graph* graph : all_graphs(context.model.graph())) {
    replace_nodes(context.model, context.domain, *graph, [&](const Node& node, Builder& build) {
      if (!is_wanted(node) || !is_concat(&node)) return Values();
      note(node);
      return Values{join_in_tree(node, build, target.max_operands.at(node.op))};
    });
  }
}

}  // namespace onnxfit
