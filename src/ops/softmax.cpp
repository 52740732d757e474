// Softmax and its kin. A tile gets the maximum and the sum of the whole axis.
#include "ops/axes.h"
#include "ops/folds.h"

namespace onnxfit {
namespace {

// Before opset 13 all axes from the given one on are normalised together.
Integers softmax_axes(const Node& node) {
  const int rank = node.inputs[0]->rank();
  const int axis = axis_attribute(node, node.opset < 13 ? 1 : -1, rank);
  return axes_between(axis, node.opset < 13 ? rank : axis + 1);
}

void infer_softmax(Infer& infer) {
  infer_same_shape(infer);
  softmax_axes(infer.node);
}

Signature softmax_factors(const Node& node, Domain& /*domain*/) {
  const Integers axes = softmax_axes(node);
  return normalizing_factors(node, static_cast<int>(axes.front()), static_cast<int>(axes.back()) + 1,
                             node.op != "Hardmax");
}

Values fold_softmax(const Tile& tile, const Values& state) {
  return fold_exponentials(tile.build, tile.inputs[0], softmax_axes(tile.node), state);
}

Values retile_softmax(Tile& tile) {
  if (tile.statistics.empty()) return tile.clone();
  Builder& build = tile.build;
  Value* shifted = build.op("Sub", {widened(build, tile.inputs[0]), tile.statistics[0]});
  Value* result = tile.node.op == "Softmax"
                      ? build.op("Div", {build.op("Exp", {shifted}), tile.statistics[1]})
                      : build.op("Sub", {shifted, build.op("Log", {tile.statistics[1]})});
  return {build.cast(result, tile.node.output()->type())};
}

Scalar softmax_element(Evaluation& at) {
  const Integers axes = softmax_axes(at.node);
  if (axes.back() + 1 != at.result().rank()) throw NotExpressible();
  const auto first = static_cast<int>(axes.front());
  const Scalar top = at.reduce(Op::kRowMax, at.index, first, [&](const Shape& index) { return at.read(0, index); });
  const auto weight = [&](const Shape& index) {
    return at.apply(Op::kExp, {at.apply(Op::kSubtract, {at.read(0, index), top})});
  };
  const Scalar total = at.reduce(Op::kRowSum, at.index, first, weight);
  return at.apply(Op::kMultiply, {weight(at.index), at.apply(Op::kDivide, {at.real(1), total})});
}

Magnitude of_softmax(const Estimate& estimate) {
  const Value& scores = *estimate.node.inputs[0];
  if (!scores.fact.shape) return probabilities(estimate.count(scores));
  double count = 1;
  for (const int64_t axis : softmax_axes(estimate.node)) count *= estimate.count(scores.shape()[axis]);
  return probabilities(count);
}

Magnitude of_log_softmax(const Estimate& estimate) {
  const Magnitude spread = absolute(estimate[0]) + absolute(estimate[0]) + Magnitude::between(0, 32);
  return {-INFINITY, 0, spread.typical, spread.reach};
}

// Any other axis is moved to the end and back.
std::vector<Workspace> softmax_workspace(const Node& node) {
  const bool is_last = softmax_axes(node).back() + 1 == node.output()->rank();
  return std::vector<Workspace>(is_last ? 0 : 2, {Workspace::Kind::kTransposed, node.output()->fact});
}

// The same in plain sight. As a matrix, so that an optimiser does not take the Transposes out again.
Values decompose_softmax(const Node& node, Builder& build) {
  if (!shapes_known(node) || softmax_workspace(node).empty()) return {};
  const int last = node.output()->rank() - 1;
  Integers swap = axes_between(0, last + 1);
  std::swap(swap[softmax_axes(node).front()], swap[last]);
  Value* moved = build.transpose(node.inputs[0], swap);
  const Shape& shape = moved->shape();
  Value* rows = build.reshape(moved, {product(dims_between(shape, 0, last)), shape[last]});
  return {build.transpose(build.reshape(build.op(node.op, {rows}, {{"axis", int64_t{1}}}), shape), swap)};
}

Operator softmax(Magnitude (*magnitude)(const Estimate&)) {
  return {.infer = infer_softmax,
          .signature = softmax_factors,
          .retile = retile_softmax,
          .fold = {fold_softmax, keep_state, neutral_exponentials},
          .workspace = softmax_workspace,
          .decompose = decompose_softmax,
          .magnitude = magnitude,
          .sensitivity = sensitive<Sensitivity::kLogits>};
}

void infer_biased_softmax(Infer& infer) {
  infer_same_shape(infer);
  for (int axis = 0; axis < infer.rank(0) && infer.rank(1) == infer.rank(0); ++axis)
    infer.tie_namesakes(infer.shape(0)[axis], infer.shape(1)[axis]);
}

// The bias is repeated over the leading axes or over the last ones before `axis`, whatever its own shape. So
// it is cut only where that is the usual broadcast.
Signature biased_softmax_factors(const Node& node, Domain& domain) {
  const int rank = node.output()->rank();
  const int axis = axis_attribute(node, 1, rank);
  if (node.input(1) == nullptr || node.inputs[1]->rank() > rank) return {};
  const Shape& data = node.output()->shape();
  const Shape bias = padded_to_rank(node.inputs[1]->shape(), rank);
  const bool is_inner = node.get<int64_t>("is_inner_broadcast") != 0;
  if (dims_between(bias, axis, rank) != dims_between(data, axis, rank)) return {};
  bool repeats = false;
  for (int i = 0; i < axis; ++i) {
    const int at = is_inner ? i : axis - 1 - i;
    repeats = repeats || bias[at] != data[at];
    if (repeats && bias[at] != 1) return {};
  }
  Signature factors = broadcast_factors(node, {0, 1}, domain);
  std::erase_if(factors, [&](const Factor& factor) { return factor.output() >= axis; });
  return factors;
}

Values decompose_biased_softmax(const Node& node, Builder& build) {
  if (node.input(1) == nullptr) return {};
  const int64_t axis = axis_attribute(node, 1, node.inputs[0]->rank());
  const auto rows_of = [&](Value* value) { return build.op("Flatten", {value}, {{"axis", axis}}); };
  const auto size_of = [&](Value* value, int64_t at) {
    return build.op("Gather", {build.op("Shape", {value}), build.integer(at)});
  };
  const auto view = [&](Value* value, const Values& sizes) {
    return build.op("Reshape", {value, build.concat(sizes, 0, std::ssize(sizes))});
  };
  Value* row = size_of(rows_of(node.inputs[0]), 1);
  Value* rest = build.integer(-1);
  Value* bias = view(node.inputs[1], {rest, row});
  const bool is_inner = node.get<int64_t>("is_inner_broadcast") != 0;
  Value* data =
      view(node.inputs[0], {is_inner ? size_of(bias, 0) : rest, is_inner ? rest : size_of(bias, 0), row});
  Value* sum = build.op("Add", {data, build.unsqueeze(bias, {is_inner ? 1 : 0})});
  return {build.op(
      "Reshape", {build.op("Softmax", {sum}, {{"axis", int64_t{2}}}), build.op("Shape", {node.inputs[0]})})};
}

}  // namespace

void register_softmax(Registry& registry) {
  Operator plain = softmax(of_softmax);
  registry.add({"Hardmax axis"}, plain);
  plain.element = softmax_element;
  registry.add({"Softmax axis"}, plain);
  registry.add({"LogSoftmax axis"}, softmax(of_log_softmax));
  registry.add({"BiasSoftmax(2) axis is_inner_broadcast"},
               {.infer = infer_biased_softmax,
                .signature = biased_softmax_factors,
                .traits = Operator::kOnlyCuda,
                .decompose = decompose_biased_softmax},
               kMicrosoftDomain);
}

}  // namespace onnxfit
