// Operators whose results depend on shapes and positions rather than on data.
#include <algorithm>
#include <cmath>

#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

std::pair<int, int> measured_axes(const Node& node, int64_t rank) {
  const auto position = [&](const char* name, int64_t otherwise) {
    const auto given = node.get<int64_t>(name, otherwise);
    return static_cast<int>(std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank));
  };
  return {position("start", 0), position("end", rank)};
}

Values decompose_shape(const Node& node, Builder& build) {
  const auto [start, end] = measured_axes(node, node.inputs[0]->rank());
  return {build.op("Slice", {build.op("Shape", node.inputs), build.integer(start), build.integer(end)})};
}

void infer_shape(Infer& infer) {
  infer.set_type(DataType::kInt64);
  const auto [start, end] = measured_axes(infer.node, infer.rank(0));
  const Shape dims = dims_between(infer.shape(0), start, end);
  infer.set({std::ssize(dims)});
  infer.set_contents(contents_of(dims));
}

void infer_size(Infer& infer) {
  infer.set_type(DataType::kInt64);
  infer.set({});
  infer.set_contents(contents_of({product(infer.shape(0))}));
}

// Most Constant nodes are read as initializers.
void infer_constant(Infer& infer) {
  const auto* tensor = infer.node.find<Tensor>("value");
  if (tensor != nullptr && infer.node.output() != nullptr) infer.node.output()->fact = fact_of(*tensor);
}

void infer_constant_of_shape(Infer& infer) {
  const auto* value = infer.node.find<Tensor>("value");
  const Fact fill =
      value != nullptr ? fact_of(*value) : Fact{DataType::kFloat, Shape(), Contents{{0, 1, 0.0}}};
  infer.set_type(fill.type);
  const Shape shape = infer.sizes(0);
  infer.set(shape);
  if (fill.contents)
    infer.set_contents(tabulate(shape, [&](const Integers&) { return fill.contents->at(0); }));
}

Signature free_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) factors.push_back(map_factor({}, {axis}));
  return factors;
}

Values retile_constant_of_shape(Tile& tile) {
  tile.inputs = {tile.build.integers(tile.shapes[0])};
  return tile.clone();
}

std::optional<Expr> whole_content(const Fact& fact) {
  if (!fact.contents || fact.contents->size() != 1 || fact.contents->front().divisor != 1)
    return std::nullopt;
  const Element& element = fact.contents->front();
  if (!element.real) return element.numerator;
  const bool whole = std::abs(*element.real) < 0x1p53 && *element.real == std::floor(*element.real);
  return whole ? std::optional<Expr>(static_cast<int64_t>(*element.real)) : std::nullopt;
}

void infer_range(Infer& infer) {
  infer.want(0);
  infer.want(1);
  const auto start = whole_content(infer.fact(0));
  const auto limit = whole_content(infer.fact(1));
  const int64_t step = whole_content(infer.fact(2)).value_or(0).constant().value_or(0);
  if (start && limit && step != 0) {
    const Expr distance = step > 0 ? *limit - *start : *start - *limit;
    const Shape shape = {ceil_div(infer.domain.larger(distance, 0), step > 0 ? Expr(step) : -Expr(step))};
    infer.set(shape);
    infer.set_contents(
        tabulate(shape, [&](const Integers& index) { return Element{*start + Expr(step) * index[0]}; }));
    return;
  }
  const auto from = infer.fact(0).constant_scalar();
  const auto to = infer.fact(1).constant_scalar();
  const auto by = infer.fact(2).constant_scalar();
  const double count = from && to && by ? std::ceil(round_to(infer.fact(0).type, *to - *from) / *by) : NAN;
  infer.set({count < 0x1p62 ? Expr(static_cast<int64_t>(std::max(count, 0.0))) : infer.runtime_size(0, {})});
}

// Runtimes add up a floating range step by step, so a piece of one would round differently.
Signature range_factors(const Node& node, Domain& /*domain*/) {
  return is_floating(node.output()->type()) ? Signature() : Signature{positional_factor({}, {0})};
}

Values retile_range(Tile& tile) {
  Builder& build = tile.build;
  const auto at = [&](Expr position) {
    Value* distance = build.op("Mul", {build.scalar(position, tile.inputs[0]->type()), tile.inputs[2]});
    return build.op("Add", {tile.inputs[0], distance});
  };
  tile.inputs = {at(tile.offset), at(tile.offset + tile.length), tile.inputs[2]};
  return {build.after(tile.clone().front(), tile.token)};
}

Scalar range_element(Evaluation& at) {
  if (is_floating(at.result().type())) throw NotExpressible();
  const auto scalar = [&](size_t input) { return at.read(input, Shape(at.node.inputs[input]->rank(), 0)); };
  return at.apply(Op::kPlus, {scalar(0), at.apply(Op::kTimes, {scalar(2), at.integer(at.index[0])})});
}

Scalar filled_element(Evaluation& at) {
  const auto* value = at.node.find<Tensor>("value");
  if (value == nullptr) return at.real(0);
  const Fact fill = fact_of(*value);
  if (!fill.constant_scalar()) throw NotExpressible();
  return is_floating(fill.type) ? at.real(*fill.constant_scalar())
                                : at.integer(fill.contents->at(0).numerator);
}

Scalar triangle_element(Evaluation& at) {
  const size_t rank = at.index.size();
  if (rank < 2) throw NotExpressible();
  const Value* shift = at.node.input(1);
  Scalar diagonal = at.integer(at.index[rank - 2]);
  if (shift != nullptr) diagonal = at.apply(Op::kPlus, {diagonal, at.read(1, Shape(shift->rank(), 0))});
  const Scalar column = at.integer(at.index[rank - 1]);
  const bool is_upper = at.node.get<int64_t>("upper", 1) != 0;
  const Scalar is_dropped =
      at.apply(Op::kBelow, {is_upper ? column : diagonal, is_upper ? diagonal : column});
  return at.apply(Op::kSelect, {is_dropped, at.number(0, at.result().type()), at.operand(0)});
}

void set_dtype(const Infer& infer, const char* attribute, DataType otherwise) {
  infer.set_type(static_cast<DataType>(infer.node.get<int64_t>(attribute, static_cast<int64_t>(otherwise))));
}

void infer_like(Infer& infer) {
  set_dtype(infer, "dtype", infer.fact(0).type);
  infer_same_shape(infer);
}

// For Trilu and EyeLike: the last two axes are rows and columns.
Signature matrix_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  for (Factor& factor : factors) factor.positional = factor.output() >= node.output()->rank() - 2;
  return factors;
}

Expr diagonal_shift(const Tile& tile) {
  return tile.factor.output() == tile.node.output()->rank() - 1 ? -tile.offset : tile.offset;
}

Values retile_trilu(Tile& tile) {
  if (!tile.factor.positional) return tile.clone();
  Value* shift = tile.build.after(tile.build.scalar(diagonal_shift(tile)), tile.token);
  const bool shifted = tile.node.input(1) != nullptr;
  tile.inputs = {tile.inputs[0], shifted ? tile.build.op("Add", {tile.inputs[1], shift}) : shift};
  return tile.clone();
}

// Selects with a mask of rank 2.
Values decompose_trilu(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  Value* extents =
      build.op("Gather", {build.op("Shape", {x}), build.integers(Integers{x->rank() - 2, x->rank() - 1})});
  Values inputs = node.inputs;
  inputs[0] = build.op("Expand", {build.real(DataType::kFloat, 1), extents});
  Value* kept = build.cast(build.op("Trilu", inputs, node.attributes), DataType::kBool);
  return {build.op("Where", {kept, x, build.cast(build.real(DataType::kFloat, 0), x->type())})};
}

Values retile_eye(Tile& tile) {
  Builder& build = tile.build;
  Value* rows =
      build.range(diagonal_shift(tile) + tile.node.get<int64_t>("k"), tile.shapes[0][0], tile.token);
  Value* ones = build.op("Equal", {build.unsqueeze(rows, {1}), build.range(0, tile.shapes[0][1])});
  return {build.cast(ones, tile.node.output()->type())};
}

void infer_random(Infer& infer) {
  set_dtype(infer, "dtype", DataType::kFloat);
  const auto dims = infer.node.get<Integers>("shape");
  infer.set(Shape(dims.begin(), dims.end()));
}

void infer_multinomial(Infer& infer) {
  set_dtype(infer, "dtype", DataType::kInt32);
  infer.set({infer.shape(0, 1)[0], infer.node.get<int64_t>("sample_size", 1)});
}

void infer_window(Infer& infer) {
  set_dtype(infer, "output_datatype", DataType::kFloat);
  infer.set(infer.sizes(0));
}

void infer_mel_weights(Infer& infer) {
  set_dtype(infer, "output_datatype", DataType::kFloat);
  infer.set({floor_div(infer.sizes(1).at(0), 2) + 1, infer.sizes(0).at(0)});
}

Magnitude of_filled(const Estimate& estimate) {
  const auto* value = estimate.node.find<Tensor>("value");
  const std::optional<double> fill = value != nullptr ? fact_of(*value).constant_scalar() : 0;
  return fill ? Magnitude::exactly(*fill) : Magnitude();
}

}  // namespace

void register_generators(Registry& registry) {
  constexpr auto kUnit = [](const Estimate&) { return Magnitude::between(0, 1); };
  registry.add({"Shape end start"},
               {.infer = infer_shape, .traits = Operator::kMeasures, .decompose = decompose_shape});
  registry.add({"Size"}, {.infer = infer_size, .traits = Operator::kMeasures});
  registry.add({"Constant(0) sparse_value value value_float value_floats value_int value_ints value_string "
                "value_strings"},
               {infer_constant});
  registry.add({"ConstantOfShape value"}, {.infer = infer_constant_of_shape,
                                           .signature = free_factors,
                                           .retile = retile_constant_of_shape,
                                           .magnitude = of_filled,
                                           .element = filled_element});
  registry.add(
      {"Range(3)"},
      {.infer = infer_range,
       .signature = range_factors,
       .retile = retile_range,
       .magnitude = [](const Estimate& of) { return either(either(of[0], of[1]), Magnitude::exactly(0)); },
       .sensitivity = [](const Node&, size_t) { return Sensitivity::kExact; },
       .element = range_element});
  registry.add({"Trilu(2) upper"}, {.infer = infer_same_shape,
                                    .signature = matrix_factors,
                                    .retile = retile_trilu,
                                    .traits = Operator::kMoves,
                                    .decompose = decompose_trilu,
                                    .magnitude = of_any_or_zero,
                                    .element = triangle_element});
  registry.add({"EyeLike dtype k"}, {.infer = infer_like,
                                     .signature = matrix_factors,
                                     .retile = retile_eye,
                                     .traits = Operator::kWantsFloat32,
                                     .magnitude = kUnit});
  // Never cut: a tile that is computed twice must come out the same.
  registry.add({"RandomNormal(0) dtype mean scale seed shape", "RandomUniform(0) dtype high low seed shape"},
               {infer_random});
  registry.add({"Bernoulli dtype seed", "RandomNormalLike dtype mean scale seed",
                "RandomUniformLike dtype high low seed"},
               {infer_like});
  registry.add({"Multinomial dtype sample_size seed"}, {infer_multinomial});
  registry.add({"BlackmanWindow output_datatype periodic", "HammingWindow output_datatype periodic",
                "HannWindow output_datatype periodic"},
               {infer_window});
  registry.add({"MelWeightMatrix(5) output_datatype"}, {infer_mel_weights});
}

}  // namespace onnxfit
