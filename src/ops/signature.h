// How an operator's operands and results can be cut.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

// Stands in a factor for an operand that every tile needs whole, or a result that has no such axis.
inline constexpr int kNoAxis = -1;

// The operator commutes with shifts: moving its operand by `down` positions moves its result by `up`.
// If the first g positions of the operand are wrong, or the operand starts where the whole tensor does not,
// at most ceil((g * up + before) / down) of the result are wrong. Likewise `after`, at the other end.
struct Window {
  int64_t up = 1;
  int64_t down = 1;
  int64_t before = 0;
  int64_t after = 0;
  int64_t least_operand = 1;  // the shortest operand that the operator accepts
  bool operator==(const Window&) const = default;
};

// One index of an operator's iteration space, and the axis that it runs along in each operand and result.
struct Factor {
  enum class Kind {
    kMap,        // a range of the results needs only that range of the operands, give or take the window
    kReduce,     // the results lack it; tiles are folded together
    kNormalize,  // a map, once statistics have been folded over all of it
  };
  Kind kind = Kind::kMap;
  std::vector<int> inputs = {};
  std::vector<int> outputs = {};
  Window window = {};
  bool positional = false;    // positions matter, so a tile must be one contiguous range of the axis
  bool fixed_length = false;  // an attribute holds a tile's length, so that must be a constant
  bool carries = false;       // each tile starts from the state that the one before left
  bool whole_windows =
      false;       // a tile is a multiple of the window's `up`, even if that shares a factor with `down`
  int copies = 0;  // temporaries as large as a tile of the result, that only a tile needs

  int input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoAxis; }
  int output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : kNoAxis; }
};

// An axis that no factor names cannot be cut. Factors that name one axis of a result are alternatives.
using Signature = std::vector<Factor>;

Factor map_factor(std::vector<int> inputs, std::vector<int> outputs);
Factor positional_factor(std::vector<int> inputs, std::vector<int> outputs, Window window = {});
// Only the first result has the axis.
Factor carrying_factor(std::vector<int> inputs, int output);
Factor reduce_factor(std::vector<int> inputs, bool positional = false);

// Axes [begin, end) are independent, and sit at the same place in the first operand and in every result.
Signature aligned_factors(const Node& node, int begin, int end);

// Each axis of the first result, in those operands that are broadcast to it. The others are parameters.
Signature broadcast_factors(const Node& node, const std::vector<size_t>& operands, Domain& domain);

// Axes [begin, end) are normalised, if the operator `folds`, and otherwise cannot be cut. The rest are
// independent.
Signature normalizing_factors(const Node& node, int begin, int end, bool folds);
Signature batch_factor(const Node& node, Domain& domain);

// All axes of the first operand but the last few.
template <int kTrailing>
Signature leading_factors(const Node& node, Domain& /*domain*/) {
  return aligned_factors(node, 0, node.inputs[0]->rank() - kTrailing);
}

}  // namespace onnxfit
