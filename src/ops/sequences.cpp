// The sequences in which a Loop collects tensors. analysis/inference.cpp follows them through its body.
#include "ops/operator.h"

namespace onnxfit {
namespace {

void infer_empty(Infer& infer) {
  const auto type = static_cast<DataType>(infer.node.get<int64_t>("dtype", 1));
  infer.node.output()->fact.pieces = std::make_shared<Pieces>(Pieces{type, 0});
}

void infer_joined(Infer& infer) {
  const std::shared_ptr<const Pieces>& pieces = infer.fact(0).pieces;
  if (!pieces) return;
  infer.set_type(pieces->type);
  if (pieces->count == 0 || infer.node.get<int64_t>("new_axis") != 0) return;
  Shape shape = pieces->shape;
  const int axis = axis_attribute(infer.node, 0, static_cast<int>(shape.size()));
  if (!pieces->ragged_axis) shape[axis] = shape[axis] * pieces->count;
  if (pieces->ragged_axis.value_or(axis) == axis) infer.set(shape);
}

}  // namespace

void register_sequences(Registry& registry) {
  registry.add({"SequenceEmpty(0) dtype"}, {infer_empty});
  registry.add({"SequenceInsert(3)"}, {});
  registry.add({"ConcatFromSequence axis new_axis"}, {infer_joined});
}

}  // namespace onnxfit
