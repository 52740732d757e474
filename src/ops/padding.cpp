#include "ops/padding.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {

std::optional<RowPadding> zeros_around_rows(const Node* node) {
  if (node == nullptr || !node->is("Pad") || why_opaque(*node) || !shapes_known(*node) ||
      node->get<std::string>("mode", "constant") != "constant" ||
      (node->input(2) != nullptr && node->inputs[2]->fact.constant_scalar() != 0.0))
    return std::nullopt;
  Shape pads = node->inputs[1]->fact.integers().value_or(Shape());
  const size_t count = pads.size() / 2;
  if (count == 0) return std::nullopt;
  if (const Value* named = node->input(3)) {
    const Integers axes = named->fact.constant_integers().value_or(Integers());
    if (axes.size() != count || (axes.back() != -1 && axes.back() != node->output()->rank() - 1))
      return std::nullopt;
  }
  const RowPadding padding{std::exchange(pads[count - 1], 0), std::exchange(pads.back(), 0)};
  return std::ranges::all_of(pads, [](Expr pad) { return pad == 0; }) ? std::optional(padding) : std::nullopt;
}

}  // namespace onnxfit
