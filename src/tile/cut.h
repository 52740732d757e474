// A way to divide a tensor into tiles, and how it looks on the other side of a node.
#pragma once

#include <optional>
#include <vector>

#include "ops/operator.h"

namespace onnxfit {

// The axis has size outer * extent * inner, and a tile is a range of `extent`.
struct Cut {
  int axis = 0;
  Expr outer = 1;
  Expr extent;
  Expr inner = 1;

  static Cut along(const Value& value, int axis) { return {axis, 1, value.shape().at(axis), 1}; }
  bool is_plain() const { return outer == 1 && inner == 1; }
  Shape tile_shape(Shape whole, Expr length) const;
  // The same tensor as [all before the extent, `length` of it, all after].
  Shape three_axes(const Shape& shape, Expr length) const;
  size_t hash() const;
  bool operator==(const Cut&) const = default;
};

// One way for a node to work on tiles: the cut of each operand and result. Those without one are whole.
struct Transfer {
  Factor factor;
  std::vector<std::optional<Cut>> inputs;
  std::vector<std::optional<Cut>> outputs;
};

// `cut` is that of any operand or result that the factor runs through.
std::optional<Transfer> transfer_by(const Node& node, const Factor& factor, const Cut& cut);

// The same tiles in a tensor of the same elements and another shape. A step of `down` along the old extent
// is one of `up` along the new.
struct Reshaped {
  Cut cut;
  int64_t up, down;
};
std::optional<Reshaped> reshape_cut(const Cut& cut, const Shape& from, const Shape& to);

}  // namespace onnxfit
