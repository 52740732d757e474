// Operators that combine or rank the elements along axes.
#include <algorithm>
#include <cmath>

#include "ops/axes.h"
#include "ops/folds.h"

namespace onnxfit {
namespace {

bool is_global_pool(const Node& node) { return node.op.starts_with("Global"); }
bool is_arg(const Node& node) { return node.op.starts_with("Arg"); }
bool keeps_dims(const Node& node) { return node.get<int64_t>("keepdims", 1) != 0; }

Integers reduced_axes(const Node& node) {
  const int rank = node.inputs[0]->rank();
  if (is_global_pool(node)) return axes_between(2, rank);
  if (is_arg(node)) return {axis_attribute(node, 0, rank)};
  const std::vector<int> axes = axes_of(node, attribute_or_input(node, "axes", 1), rank);
  if (axes.empty() && node.get<int64_t>("noop_with_empty_axes") == 0) return axes_between(0, rank);
  return {axes.begin(), axes.end()};
}

// Shape arithmetic multiplies dimensions with ReduceProd, and now and then uses the others.
std::optional<Contents> reduced_contents(const Infer& infer) {
  const std::optional<Shape> values = infer.fact(0).integers();
  if (!values || values->empty() || infer.fact(0).type != DataType::kInt64) return std::nullopt;
  Expr result = values->front();
  for (const Expr value : std::span(*values).subspan(1)) {
    if (infer.node.op == "ReduceProd") {
      result = result * value;
    } else if (infer.node.op == "ReduceSum") {
      result = result + value;
    } else {
      result = infer.node.op == "ReduceMax" ? infer.domain.larger(result, value)
                                            : infer.domain.smaller(result, value);
    }
  }
  return contents_of({result});
}

void infer_reduce(Infer& infer) {
  if (is_arg(infer.node)) infer.set_type(DataType::kInt64);
  const Shape& from = infer.shape(0);
  const Integers axes = reduced_axes(infer.node);
  Shape shape;
  for (int axis = 0; axis < infer.rank(0); ++axis) {
    const bool reduced = std::ranges::count(axes, axis) > 0;
    if (!reduced || keeps_dims(infer.node)) shape.push_back(reduced ? 1 : from[axis]);
  }
  infer.set(shape);
}

void infer_reduce_with_contents(Infer& infer) {
  infer_reduce(infer);
  try {
    infer.set_contents(reduced_contents(infer));
  } catch (const OverflowError&) {
    return;  // then it is no size
  }
}

// Folds the last axes of the operand, each element raised to `power`.
Scalar folded_row(Evaluation& at, Op op, int power = 1) {
  const Integers axes = reduced_axes(at.node);
  const int rank = at.node.inputs[0]->rank();
  const int first = rank - static_cast<int>(axes.size());
  if (axes.empty() || std::ranges::min(axes) != first || std::ranges::max(axes) != rank - 1)
    throw NotExpressible();
  return at.reduce(op, at.index, first, [&](const Shape& index) {
    const Scalar x = at.read(0, index);
    return power == 1 ? x : at.apply(Op::kMultiply, {x, x});
  });
}

Scalar mean_element(Evaluation& at) {
  const Scalar sum = folded_row(at, Op::kRowSum);
  Expr count = 1;
  for (const int64_t axis : reduced_axes(at.node)) count = count * at.node.inputs[0]->shape()[axis];
  return at.apply(Op::kDivide, {sum, at.apply(Op::kToReal, {at.integer(count)})});
}

Signature reduce_factors(const Node& node, Domain& /*domain*/) {
  const Integers axes = reduced_axes(node);
  const DataType type = node.inputs[0]->type();
  const bool rounds_integers = !is_floating(type) && !operator_of(node).fold.exact &&
                               node.op != "ReduceSum" && node.op != "ReduceProd" && node.op != "ReduceL1" &&
                               node.op != "ReduceSumSquare";
  // Runtimes have elementwise kernels for few of the narrow types.
  const bool folds = operator_of(node).fold.step != nullptr && !rounds_integers &&
                     (is_floating(type) || type == DataType::kInt32 || type == DataType::kInt64);
  Signature factors;
  int kept = 0;
  for (int axis = 0; axis < node.inputs[0]->rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      factors.push_back(map_factor({axis}, {keeps_dims(node) ? axis : kept++}));
    } else if (folds) {
      factors.push_back(reduce_factor({axis}, is_arg(node)));
    }
  }
  return factors;
}

// A reduction as: one reduction of each tile, an operator that merges two of them, and one that ends it.
struct Recipe {
  const char* partial;
  const char* merge;
  const char* last = nullptr;
};

Recipe recipe_of(const Node& node) {
  static const std::map<std::string, Recipe> kRecipes = {
      {"ReduceSum", {"ReduceSum", "Add"}},           {"ReduceL1", {"ReduceL1", "Add"}},
      {"ReduceProd", {"ReduceProd", "Mul"}},         {"ReduceSumSquare", {"ReduceSumSquare", "Add"}},
      {"ReduceLogSum", {"ReduceSum", "Add", "Log"}}, {"ReduceL2", {"ReduceSumSquare", "Add", "Sqrt"}}};
  return kRecipes.at(node.op);
}

Value* reduce_tile(const Tile& tile, const char* op, Value* data) {
  return tile.build.reduce(op, data, reduced_axes(tile.node), keeps_dims(tile.node));
}

Values fold_recipe(const Tile& tile, const Values& state) {
  const Recipe recipe = recipe_of(tile.node);
  Value* part = reduce_tile(tile, recipe.partial, widened(tile.build, tile.inputs[0]));
  return {state.empty() ? part : tile.build.op(recipe.merge, {state[0], part})};
}

std::vector<Neutral> neutral_sum(const Node& node) {
  return neutral_reals(node, {node.op == "ReduceProd" ? 1.0 : 0.0});
}

Values finish_recipe(const Node& node, Builder& build, const Values& state) {
  const char* last = recipe_of(node).last;
  return finish_narrowed(node, build, {last != nullptr ? build.op(last, state) : state[0]});
}

template <bool kLargest>
Values fold_extremum(const Tile& tile, const Values& state) {
  Value* part = reduce_tile(tile, kLargest ? "ReduceMax" : "ReduceMin", tile.inputs[0]);
  return {state.empty() ? part : tile.build.extremum(kLargest, state[0], part)};
}

template <bool kLargest>
std::vector<Neutral> neutral_extremum(const Node& node) {
  const DataType type = node.inputs[0]->type();
  if (!is_floating(type)) return {};
  const Neutral worst = {type, kLargest ? -INFINITY : INFINITY};
  return is_arg(node) ? std::vector<Neutral>{{DataType::kInt64, 0}, worst} : std::vector{worst};
}

Values fold_mean(const Tile& tile, const Values& state) {
  Builder& build = tile.build;
  Value* part = reduce_tile(tile, "ReduceMean", widened(build, tile.inputs[0]));
  if (state.empty()) return {part};
  Value* share = share_of(tile, part->type());
  Value* before = build.op("Mul", {state[0], build.op("Sub", {build.real(part->type(), 1), share})});
  return {build.op("Add", {before, build.op("Mul", {part, share})})};
}

Values fold_log_sum_exp(const Tile& tile, const Values& state) {
  return fold_exponentials(tile.build, tile.inputs[0], reduced_axes(tile.node), state);
}

Values finish_log_sum_exp(const Node& node, Builder& build, const Values& state) {
  Value* result = build.op("Add", {state[0], build.op("Log", {state[1]})});
  return finish_narrowed(node, build,
                         {keeps_dims(node) ? result : build.squeeze(result, reduced_axes(node))});
}

// The state is (index, value).
template <bool kLargest>
Values fold_arg(const Tile& tile, const Values& state) {
  Builder& build = tile.build;
  Value* best = reduce_tile(tile, kLargest ? "ReduceMax" : "ReduceMin", tile.inputs[0]);
  Value* index = build.clone(tile.node, tile.inputs, {tile.node.output()->shape()})[0];
  if (state.empty()) return {index, best};
  index = build.op("Add", {index, build.scalar(tile.offset)});
  const bool last_wins = tile.node.get<int64_t>("select_last_index") != 0;
  const Values favoured = last_wins ? Values{index, best} : state;
  const Values other = last_wins ? state : Values{index, best};
  Value* beaten = build.op(kLargest ? "Greater" : "Less", {other[1], favoured[1]});
  return {build.op("Where", {beaten, other[0], favoured[0]}),
          build.op("Where", {beaten, other[1], favoured[1]})};
}

void infer_top_k(Infer& infer) {
  infer.set_type(DataType::kInt64, 1);
  Shape shape = infer.shape(0);
  const int axis = axis_attribute(infer.node, -1, infer.rank(0));
  infer.want(1);
  const std::optional<Shape> count = infer.fact(1).integers();
  const Ranges& ranges = infer.domain.ranges();
  if (!count) {
    shape[axis] = infer.runtime_size(axis, shape[axis]);
  } else if (const Expr k = count->at(0); infer.domain.depends_only_on_inputs(k)) {
    shape[axis] = k;
  } else {
    // It fails for any other k.
    const Expr most = ranges.upper(k) > ranges.upper(shape[axis]) ? minimum(k, shape[axis]) : k;
    shape[axis] = ranges.lower(k) < 0 ? maximum(most, 0) : most;
  }
  infer.set_all(shape);
}

Signature top_k_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  const int axis = axis_attribute(node, -1, node.output()->rank());
  factors[axis] = reduce_factor({axis}, true);
  if (!node.inputs[1]->fact.integers()) factors.erase(factors.begin() + axis);
  return factors;
}

// The best so far come before the tile, so that ties still go to the lower index.
Values fold_top_k(const Tile& tile, const Values& state) {
  Builder& build = tile.build;
  const int axis = tile.factor.input(0);
  const Expr wanted = tile.node.output()->shape()[axis];
  const Expr held = build.domain().smaller(wanted, tile.offset);
  const Expr count = build.domain().smaller(wanted, tile.offset + tile.length);
  Value* candidates =
      state.empty() ? tile.inputs[0] : build.concat({state[0], tile.inputs[0]}, axis, held + tile.length);
  Attributes attributes = tile.node.attributes;
  attributes["sorted"] = int64_t{1};
  Values best = build.multiple("TopK", {candidates, build.integer(count)}, attributes, 2);
  if (state.empty()) return best;
  Value* is_old = build.op("Less", {best[1], build.scalar(held)});
  Value* old_place = build.op("Where", {is_old, best[1], build.scalar(0)});
  Value* old_index = build.op("GatherElements", {state[1], old_place}, {{"axis", int64_t{axis}}});
  return {best[0], build.op("Where", {is_old, old_index,
                                      build.op("Add", {best[1], build.scalar(tile.offset - held)})})};
}

Signature cumulative_factors(const Node& node, Domain& /*domain*/) {
  const auto axis = node.input(1) != nullptr ? node.inputs[1]->fact.constant_integers() : std::nullopt;
  if (!axis || axis->size() != 1) return {};
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  factors.erase(factors.begin() + axis_of(node, axis->front(), node.output()->rank()));
  return factors;
}

// Without shapes, all elements may be reduced.
double terms_of(const Estimate& estimate) {
  const Node& node = estimate.node;
  return estimate.count(*node.inputs[0]) / (node.output()->fact.shape ? estimate.count(*node.output()) : 1);
}

template <int kPower, bool kRoot = false>
Magnitude of_summed(const Estimate& estimate) {
  const Magnitude sum =
      sum_of(kPower == 0 ? estimate[0] : power(absolute(estimate[0]), kPower), terms_of(estimate));
  return kRoot ? power(sum, 0.5) : sum;
}

Magnitude of_mean(const Estimate& estimate) { return mean_of(estimate[0]); }

// The largest of many is several times a typical one.
Magnitude of_extremum(const Estimate& estimate) {
  Magnitude result = mean_of(estimate[0]);
  result.typical = std::min(4 * result.typical, result.reach);
  return result;
}

Magnitude of_log_of_sum(const Estimate& estimate) {
  constexpr double kLargestLogarithm = 104;
  return Magnitude::about(of_extremum(estimate).typical, estimate[0].reach + kLargestLogarithm);
}

Operator reduction(Operator own) {
  if (own.infer == nullptr) own.infer = infer_reduce;
  own.signature = reduce_factors;
  return own;
}

template <bool kLargest>
Fold extremum_fold(Values (*step)(const Tile&, const Values&) = fold_extremum<kLargest>) {
  return {.step = step, .finish = finish_narrowed, .neutral = neutral_extremum<kLargest>, .exact = true};
}

}  // namespace

void register_reductions(Registry& registry) {
  using enum Operator::Arithmetic;
  constexpr unsigned kWide = Operator::kWantsFloat32;
  const auto over_axes = [](const std::string& name) {
    return name + "(2) axes keepdims noop_with_empty_axes";
  };
  const Fold recipe = {fold_recipe, finish_recipe, neutral_sum};
  const Fold mean = {fold_mean, finish_narrowed, neutral_sum};
  registry.add({over_axes("ReduceL1")},
               reduction({.fold = recipe, .traits = kWide, .magnitude = of_summed<1>}));
  registry.add(
      {over_axes("ReduceL2")},
      reduction(
          {.fold = recipe, .traits = kWide, .magnitude = of_summed<2, true>, .element = [](Evaluation& at) {
             return at.apply(Op::kSqrt, {folded_row(at, Op::kRowSum, 2)});
           }}));
  registry.add(
      {over_axes("ReduceSumSquare")},
      reduction({.fold = recipe, .traits = kWide, .magnitude = of_summed<2>, .element = [](Evaluation& at) {
                   return folded_row(at, Op::kRowSum, 2);
                 }}));
  registry.add({over_axes("ReduceLogSum")}, reduction({.fold = recipe,
                                                       .traits = kWide,
                                                       .magnitude = of_log_of_sum,
                                                       .sensitivity = sensitive<Sensitivity::kLogarithm>}));
  registry.add({over_axes("ReduceProd")}, reduction({.infer = infer_reduce_with_contents, .fold = recipe}));
  registry.add({over_axes("ReduceSum")},
               reduction({.infer = infer_reduce_with_contents,
                          .fold = recipe,
                          .traits = kWide,
                          .magnitude = of_summed<0>,
                          .arithmetic = kSum,
                          .element = [](Evaluation& at) { return folded_row(at, Op::kRowSum); }}));
  registry.add({over_axes("ReduceMean")}, reduction({.fold = mean,
                                                     .traits = kWide,
                                                     .magnitude = of_mean,
                                                     .arithmetic = kMean,
                                                     .element = mean_element}));
  registry.add({over_axes("ReduceMax")},
               reduction({.infer = infer_reduce_with_contents,
                          .fold = extremum_fold<true>(),
                          .magnitude = of_extremum,
                          .element = [](Evaluation& at) { return folded_row(at, Op::kRowMax); }}));
  registry.add({over_axes("ReduceMin")}, reduction({.infer = infer_reduce_with_contents,
                                                    .fold = extremum_fold<false>(),
                                                    .magnitude = of_extremum}));
  registry.add({over_axes("ReduceLogSumExp")},
               reduction({.fold = {fold_log_sum_exp, finish_log_sum_exp, neutral_exponentials},
                          .traits = kWide,
                          .magnitude = of_log_of_sum}));
  registry.add({"GlobalMaxPool"}, reduction({.fold = extremum_fold<true>(), .magnitude = of_extremum}));
  registry.add({"GlobalAveragePool"}, reduction({.fold = mean, .magnitude = of_mean}));
  registry.add({"GlobalLpPool p"}, reduction({}));
  registry.add({"ArgMax axis keepdims select_last_index"},
               reduction({.fold = extremum_fold<true>(fold_arg<true>), .magnitude = of_no_reals}));
  registry.add({"ArgMin axis keepdims select_last_index"},
               reduction({.fold = extremum_fold<false>(fold_arg<false>), .magnitude = of_no_reals}));
  registry.add({"TopK(2->2) axis largest sorted"},
               {.infer = infer_top_k,
                .signature = top_k_factors,
                .fold = {.step = fold_top_k, .finish = keep_state, .accepts_empty = true, .exact = true},
                .magnitude = of_extremum});
  registry.add({"CumProd(2) exclusive reverse", "CumSum(2) exclusive reverse"},
               {infer_same_shape, cumulative_factors});
}

}  // namespace onnxfit
