// Operators that read or write at positions which their operands give. The indexed axes cannot be cut.
#include <algorithm>
#include <cmath>

#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

void infer_gather(Infer& infer) {
  const Shape& data = infer.shape(0);
  const int axis = axis_attribute(infer.node, 0, infer.rank(0));
  const Shape shape = joined(joined(dims_between(data, 0, axis), infer.shape(1)),
                             dims_between(data, axis + 1, infer.rank(0)));
  infer.set(shape);
  if (!infer.fact(0).contents || !infer.fact(1).constant_integers()) return;
  infer.set_contents(tabulate(shape, [&](Integers index) {
    const auto first = index.begin() + axis;
    const auto last = first + infer.rank(1);
    const Expr at = element_at(infer.fact(1), {first, last}).value_or(Element()).numerator;
    index.insert(index.erase(first, last),
                 (at.constant() < 0 ? at + data[axis] : at).constant().value_or(-1));
    return element_at(infer.fact(0), index);
  }));
}

Signature gather_factors(const Node& node, Domain& /*domain*/) {
  const int indexed = axis_attribute(node, 0, node.inputs[0]->rank());
  const int index_rank = node.inputs[1]->rank();
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (axis >= indexed && axis < indexed + index_rank) {
      factors.push_back(map_factor({kNoAxis, axis - indexed}, {axis}));
    } else {
      factors.push_back(map_factor({axis < indexed ? axis : axis - index_rank + 1}, {axis}));
    }
  }
  return factors;
}

std::vector<Stretch> gather_stretches(const Node& node, size_t /*output*/, Domain& domain) {
  const int axis = axis_attribute(node, 0, node.inputs[0]->rank());
  const Expr size = node.inputs[0]->shape()[axis];
  const Shape indices = node.inputs[1]->fact.integers().value_or(Shape());
  if (indices.size() != 1) return {};
  const Expr index = indices[0].constant().value_or(0) < 0 ? indices[0] + size : indices[0];
  if (!domain.assume_at_most(0, index) || !domain.assume_at_most(index + 1, size)) return {};
  std::vector<Stretch> stretches;
  for (const Expr whole : node.inputs[0]->shape()) stretches.push_back({0, whole});
  stretches[axis] = {index, 1};
  return stretches;
}

std::vector<Selection> gather_selections(const Node& node, Domain& domain) {
  const std::vector<Stretch> stretches = gather_stretches(node, 0, domain);
  if (stretches.empty()) return {};
  const int axis = axis_attribute(node, 0, node.inputs[0]->rank());
  return {{axis, stretches[axis].start, 1,
           [&node](Builder& build, Value* range) { return build.reshape(range, node.output()->shape()); }}};
}

Scalar gather_element(Evaluation& at) {
  const Shape& data = at.node.inputs[0]->shape();
  const int axis = axis_attribute(at.node, 0, at.node.inputs[0]->rank());
  const int end = axis + at.node.inputs[1]->rank();
  const std::optional<int64_t> fixed =
      end == axis ? at.node.inputs[1]->fact.integers().value_or(Shape{kUnbounded})[0].constant()
                  : std::nullopt;
  const Expr row = fixed >= 0 && always_at_most(*fixed, data[axis] - 1)
                       ? Expr(*fixed)
                       : at.looked_up(at.read(1, dims_between(at.index, axis, end)), data[axis]);
  return at.read(0, joined(joined(dims_between(at.index, 0, axis), {row}),
                           dims_between(at.index, end, at.result().rank())));
}

Scalar gather_elements_element(Evaluation& at) {
  const int axis = axis_attribute(at.node, 0, at.result().rank());
  Shape from = at.index;
  from[axis] = at.looked_up(at.read(1, at.index), at.node.inputs[0]->shape()[axis]);
  return at.read(0, from);
}

// Rows of a table are activations, and any of them may be the strongest.
Magnitude of_gathered(const Estimate& estimate) {
  Magnitude result = estimate[0];
  result.typical = std::max(result.typical, std::exchange(result.strongest, 0) / 2);
  return result;
}

// Any number of updates may be added into one place.
Magnitude of_scattered(const Estimate& estimate) {
  const auto reduction = estimate.node.get<std::string>("reduction", "none");
  return reduction == "add" || reduction == "mul" ? Magnitude() : of_any(estimate);
}

// The indices may be shorter than the data on any axis. Where the file gives both one name, they are not.
void tie_named_axes(const Infer& infer) {
  for (int axis = 0; axis < infer.rank(1); ++axis) {
    const Expr a = infer.shape(0).at(axis);
    const Expr b = infer.shape(1)[axis];
    if (axis != axis_attribute(infer.node, 0, infer.rank(0)) && infer.domain.declared_equal(a, b))
      infer.tie(a, b);
  }
}

void infer_gather_elements(Infer& infer) {
  infer.set(infer.shape(1));
  tie_named_axes(infer);
}

Signature gather_elements_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (axis == axis_attribute(node, 0, node.output()->rank())) {
      factors.push_back(map_factor({kNoAxis, axis}, {axis}));
    } else {
      factors.push_back(map_factor({axis, axis}, {axis}));
      factors.back().positional = node.inputs[0]->shape()[axis] != node.output()->shape()[axis];
    }
  }
  return factors;
}

// How many leading axes of the data an index tuple and the batch axes use up.
int addressed_axes(const Node& node) {
  const std::optional<int64_t> depth = node.inputs[1]->shape().back().constant();
  if (!depth) throw NotKnown();
  const int64_t used = checked_add(*depth, node.get<int64_t>("batch_dims"));
  return axis_of(node, used, node.inputs[0]->rank() + 1);
}

void infer_gather_nd(Infer& infer) {
  const Shape& data = infer.shape(0);
  const Shape front = dims_between(infer.shape(1, 1), 0, infer.rank(1) - 1);
  infer.set(joined(front, dims_between(data, addressed_axes(infer.node), infer.rank(0))));
}

Signature gather_nd_factors(const Node& node, Domain& /*domain*/) {
  const int index_axes = node.inputs[1]->rank() - 1;
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (axis >= index_axes) {
      factors.push_back(map_factor({axis - index_axes + addressed_axes(node)}, {axis}));
    } else if (axis >= node.get<int64_t>("batch_dims")) {
      factors.push_back(map_factor({kNoAxis, axis}, {axis}));
    } else if (node.inputs[0]->shape()[axis] == node.inputs[1]->shape()[axis]) {
      factors.push_back(map_factor({axis, axis}, {axis}));
    }
  }
  return factors;
}

Scalar gather_nd_element(Evaluation& at) {
  const int index_axes = at.node.inputs[1]->rank() - 1;
  const Shape tuple = dims_between(at.index, 0, index_axes);
  const auto batch = static_cast<int>(at.node.get<int64_t>("batch_dims"));
  Shape from = dims_between(at.index, 0, batch);
  if (dims_between(at.node.inputs[0]->shape(), 0, batch) != dims_between(at.result().shape(), 0, batch))
    throw NotExpressible();
  for (int axis = batch; axis < addressed_axes(at.node); ++axis)
    from.push_back(at.looked_up(at.read(1, joined(tuple, {axis - batch})), at.node.inputs[0]->shape()[axis]));
  return at.read(0, joined(from, dims_between(at.index, index_axes, at.result().rank())));
}

void infer_scatter_elements(Infer& infer) {
  infer_same_shape(infer);
  tie_named_axes(infer);
}

Signature scatter_elements_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const bool same = node.inputs[0]->shape()[axis] == node.inputs[1]->shape().at(axis);
    if (same && axis != axis_attribute(node, 0, node.output()->rank())) {
      factors.push_back(map_factor({axis, axis, axis}, {axis}));
    }
  }
  return factors;
}

Signature scatter_nd_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  if (node.input(2) == nullptr || node.inputs[1]->rank() == 0 || !node.inputs[1]->shape().back().constant())
    return {};
  for (int axis = addressed_axes(node); axis < node.output()->rank(); ++axis) {
    const int in_updates = axis + node.inputs[2]->rank() - node.output()->rank();
    if (in_updates >= 0) factors.push_back(map_factor({axis, kNoAxis, in_updates}, {axis}));
  }
  return factors;
}

void infer_one_hot(Infer& infer) {
  infer.set_type(infer.fact(2).type);
  infer.want(1);
  Shape shape = infer.shape(0);
  const int axis = axis_attribute(infer.node, -1, infer.rank(0) + 1);
  const std::optional<double> depth = infer.fact(1).constant_scalar();
  const std::optional<Shape> formula = infer.fact(1).integers();
  const Expr size = formula                              ? formula->at(0)
                    : depth && std::abs(*depth) < 0x1p62 ? Expr(static_cast<int64_t>(*depth))
                                                         : infer.runtime_size(axis, {});
  shape.insert(shape.begin() + axis, size);
  infer.set(shape);
}

Signature one_hot_factors(const Node& node, Domain& /*domain*/) {
  const int added = axis_attribute(node, -1, node.output()->rank());
  Signature factors;
  for (int axis = 0; axis < node.inputs[0]->rank(); ++axis) {
    factors.push_back(map_factor({axis}, {axis < added ? axis : axis + 1}));
  }
  return factors;
}

void infer_non_zero(Infer& infer) {
  infer.set_type(DataType::kInt64);
  infer.set({std::max(infer.rank(0), 1), infer.runtime_size(1, product(infer.shape(0)))});
}

// The shape of a selection along the node's axis, or among all elements if it names none.
Shape selected(const Infer& infer, int& axis) {
  const bool flat = infer.node.find<int64_t>("axis") == nullptr;
  Shape shape = flat ? Shape{product(infer.shape(0))} : infer.shape(0);
  axis = axis_attribute(infer.node, 0, static_cast<int>(shape.size()));
  return shape;
}

void infer_compress(Infer& infer) {
  int axis = 0;
  Shape shape = selected(infer, axis);
  shape[axis] = infer.runtime_size(axis, shape[axis]);
  infer.set(shape);
}

void infer_unique(Infer& infer) {
  for (const size_t output : {1, 2, 3}) infer.set_type(DataType::kInt64, output);
  int axis = 0;
  Shape shape = selected(infer, axis);
  infer.set({shape[axis]}, 2);
  shape[axis] = infer.runtime_size(axis, shape[axis]);
  infer.set(shape);
  for (const size_t output : {1, 3}) infer.set({shape[axis]}, output);
}

void infer_suppression(Infer& infer) {
  infer.set_type(DataType::kInt64);
  Shape scores = infer.shape(1, 3);
  if (infer.has(2)) infer.want(2);
  // The cap is for each class of each image. Without one, nothing is selected.
  const Shape cap = infer.has(2) ? infer.fact(2).integers().value_or(Shape()) : Shape{0};
  if (cap.size() == 1 && cap[0].constant() < kUnbounded / 4)
    scores[2] = minimum(scores[2], maximum(cap[0], 0));
  infer.set({infer.runtime_size(0, product(scores)), 3});
}

// Both losses pick each target's score.
void infer_loss(Infer& infer) {
  infer.set(infer.node.get<std::string>("reduction", "mean") == "none" ? infer.shape(1) : Shape());
  infer.set(infer.shape(0), 1);
}

Signature loss_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const int in_scores = axis == 0 ? 0 : axis + 1;
    factors.push_back(map_factor({in_scores, axis}, {axis, in_scores}));
  }
  return factors;
}

}  // namespace

void register_indexing(Registry& registry) {
  constexpr unsigned kMoves = Operator::kMoves;
  constexpr auto kExact = [](const Node&, size_t) { return Sensitivity::kExact; };
  const std::string reduction = " reduction=none|add|mul|max|min";
  registry.add({"Gather(2) axis"}, {.infer = infer_gather,
                                    .signature = gather_factors,
                                    .traits = kMoves,
                                    .stretches = gather_stretches,
                                    .selections = gather_selections,
                                    .magnitude = of_gathered,
                                    .element = gather_element});
  registry.add({"GatherElements(2) axis"}, {.infer = infer_gather_elements,
                                            .signature = gather_elements_factors,
                                            .traits = kMoves,
                                            .magnitude = of_gathered,
                                            .element = gather_elements_element});
  registry.add({"GatherND(2) batch_dims"}, {.infer = infer_gather_nd,
                                            .signature = gather_nd_factors,
                                            .traits = kMoves,
                                            .magnitude = of_gathered,
                                            .element = gather_nd_element});
  registry.add({"Scatter(3) axis", "ScatterElements(3) axis" + reduction},
               {.infer = infer_scatter_elements,
                .signature = scatter_elements_factors,
                .traits = kMoves,
                .magnitude = of_scattered});
  registry.add({"ScatterND(3)" + reduction}, {.infer = infer_same_shape,
                                              .signature = scatter_nd_factors,
                                              .traits = kMoves | Operator::kScatters,
                                              .magnitude = of_scattered});
  registry.add({"TensorScatter(3) axis mode"},
               {.infer = infer_same_shape, .traits = kMoves, .magnitude = of_any});
  registry.add({"OneHot(3) axis"}, {.infer = infer_one_hot,
                                    .signature = one_hot_factors,
                                    .magnitude = [](const Estimate& of) { return of[2]; },
                                    .sensitivity = kExact});
  registry.add({"NonZero"}, {infer_non_zero});
  registry.add({"Compress(2) axis"}, {.infer = infer_compress, .traits = kMoves, .magnitude = of_first});
  registry.add({"Unique(1->4) axis sorted"}, {.infer = infer_unique, .sensitivity = kExact});
  registry.add({"NonMaxSuppression(5) center_point_box"},
               {.infer = infer_suppression, .sensitivity = kExact});
  registry.add({"NegativeLogLikelihoodLoss(3) ignore_index reduction=none|sum|mean",
                "SoftmaxCrossEntropyLoss(3->2) ignore_index reduction=none|sum|mean"},
               {infer_loss, loss_factors});
}

}  // namespace onnxfit
