#include "ops/evaluation.h"

#include "ops/operator.h"

namespace onnxfit {

Scalar Evaluation::operand(size_t input) {
  const Shape& own = node.inputs.at(input)->shape();
  const Shape& shape = result().shape();
  if (own.size() > shape.size()) throw NotExpressible();
  Shape at;
  for (size_t axis = shape.size() - own.size(); axis < shape.size(); ++axis) {
    const Expr size = own[at.size()];
    // Where only the run decides whether an axis is broadcast, its last position serves either way.
    at.push_back(size == 1 ? 0
                 : size == shape[axis]
                     ? index[axis]
                     : position(apply(Op::kLeast, {integer(index[axis]), integer(size - 1)}), size));
  }
  return read(input, at);
}

Scalar Evaluation::confined(Scalar value, DataType type) {
  if (type == DataType::kFloat16) return apply(Op::kToFloat16, {value});
  if (type == DataType::kBfloat16) return apply(Op::kToBfloat16, {value});
  return type == DataType::kInt32 ? apply(Op::kToInt32, {value}) : value;
}

Scalar Evaluation::number(double value, DataType type) {
  return is_floating(type) ? real(value) : integer(static_cast<int64_t>(value));
}

Expr Evaluation::looked_up(Scalar value, Expr extent) {
  const Scalar from_end = apply(Op::kPlus, {value, integer(extent)});
  value = select(apply(Op::kBelow, {value, integer(0)}), from_end, value);
  // Keeps the arithmetic that follows within 32 bits.
  return position(apply(Op::kLeast, {apply(Op::kMost, {value, integer(0)}), integer(extent - 1)}), extent);
}

Scalar stretched_element(Evaluation& at) {
  const std::vector<Stretch> stretches = operator_of(at.node).stretches(at.node, at.output, at.domain);
  if (stretches.size() != at.index.size()) throw NotExpressible();
  Shape from;
  for (const Stretch& stretch : stretches) {
    const size_t axis = from.size();
    const Expr moved = stretch.start + at.index[axis] * stretch.step;
    from.push_back(stretch.step > 0 ? moved
                                    : at.position(at.integer(moved), at.node.inputs[0]->shape()[axis]));
  }
  return at.read(0, from);
}

}  // namespace onnxfit
