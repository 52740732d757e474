#include "tile/cut.h"

#include <numeric>

namespace onnxfit {

Shape Cut::tile_shape(Shape whole, Expr length) const {
  whole.at(axis) = outer * length * inner;
  return whole;
}

Shape Cut::three_axes(const Shape& shape, Expr length) const {
  const std::span<const Expr> dims(shape);
  return {product(dims.first(axis)) * outer, length, inner * product(dims.subspan(axis + 1))};
}

size_t Cut::hash() const { return ((outer.hash() * 31 + extent.hash()) * 31 + inner.hash()) * 31 + axis; }

std::optional<Transfer> transfer_by(const Node& node, const Factor& factor, const Cut& cut) {
  if (factor.positional && !cut.is_plain()) return std::nullopt;
  const auto moved = [&](const Value* value, int axis) -> std::optional<Cut> {
    if (value == nullptr || axis == kNoAxis) return std::nullopt;
    return cut.is_plain() ? Cut::along(*value, axis) : Cut{axis, cut.outer, cut.extent, cut.inner};
  };
  Transfer transfer{factor, {}, {}};
  for (size_t i = 0; i < node.inputs.size(); ++i)
    transfer.inputs.push_back(moved(node.inputs[i], factor.input(i)));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    transfer.outputs.push_back(moved(node.outputs[i], factor.output(i)));
    if (node.outputs[i] != nullptr && !transfer.outputs[i] && factor.kind != Factor::Kind::kReduce &&
        !factor.carries)
      return std::nullopt;
  }
  return transfer;
}

// Row-major order is kept, so the cut survives in the axis where the same product stands to its left.
std::optional<Reshaped> reshape_cut(const Cut& cut, const Shape& from, const Shape& to) {
  std::optional<Expr> outer = product(std::span(from).first(cut.axis)) * cut.outer;
  for (int axis = 0; axis < std::ssize(to) && outer; outer = exact_div(*outer, to[axis++])) {
    const std::optional<Expr> rest = exact_div(to[axis], *outer);
    if (!rest || *rest == 1) continue;
    // Constant factors become the step, so that an inner size is never a constant.
    const int64_t up = rest->content();
    const int64_t down = cut.extent.content();
    if (up == 0 || down == 0) return std::nullopt;
    const Expr variable = floor_div(cut.extent, down);
    const std::optional<Expr> inner = exact_div(floor_div(*rest, up), variable);
    if (!inner) return std::nullopt;
    const int64_t common = std::gcd(up, down);
    return Reshaped{{axis, *outer, variable * up, *inner}, up / common, down / common};
  }
  return std::nullopt;
}

}  // namespace onnxfit
