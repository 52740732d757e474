// Operators that rearrange or repeat elements.
#include <algorithm>
#include <numeric>

#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

void set_reshaped(const Infer& infer, Shape shape) {
  infer.set(std::move(shape));
  infer.set_contents(infer.fact(0).contents);
}

// Where all other dimensions agree, a Reshape says what a joined axis adds up to.
void refine_joined(const Infer& infer, const Shape& target) {
  Value& data = *infer.node.inputs[0];
  if (data.producer == nullptr || !data.producer->is("Concat") || infer.domain.conditional_depth > 0) return;
  Shape shape = data.shape();
  if (shape.size() != target.size()) return;
  const int axis = axis_attribute(*data.producer, 0, data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis && !infer.domain.assume_equal(shape[other], target[other])) return;
  }
  if (!shape[axis].constant()) data.fact.shape = target;
}

// A target may take its batch from another input, whose dimension has the same name.
void tie_namesakes(const Infer& infer, Expr count, Expr divisor) {
  if (!infer.domain.may_assume || infer.domain.conditional_depth > 0) return;
  const std::vector<Expr> own = symbols_in(count);
  for (const Expr foreign : symbols_in(divisor)) {
    for (const Expr symbol : own) {
      if (std::ranges::count(own, foreign) == 0 && infer.domain.declared_equal(symbol, foreign))
        infer.tie(symbol, foreign);
    }
  }
}

void infer_reshape(Infer& infer) {
  const int rank = static_cast<int>(infer.length(1));
  const std::optional<Shape>& from = infer.fact(0).shape;
  const std::optional<Expr> count = from ? std::optional(product(*from)) : std::nullopt;
  std::optional<Shape> target = infer.fact(1).integers();
  if (!target) {
    Shape shape;
    for (int axis = 0; axis < rank; ++axis)
      shape.push_back(rank == 1 && count ? *count : infer.runtime_size(axis, count));
    set_reshaped(infer, shape);
    return;
  }
  const bool zero_copies = infer.node.get<int64_t>("allowzero") == 0;
  std::optional<int> open;
  for (int axis = 0; axis < rank; ++axis) {
    Expr& size = target->at(axis);
    if (size == -1 && !open) {
      open = axis;
      size = 1;
    } else if (size == 0 && zero_copies) {
      size = infer.shape(0).at(axis);
    } else if (size.constant() ? size.constant() < 0 : infer.domain.at_min()(size) < 0) {
      size = infer.runtime_size(axis, count);
    }
  }
  if (open) {
    const Expr rest = product(*target);
    const std::optional<Expr> exact = count ? exact_div(*count, rest) : std::nullopt;
    if (count && !exact) tie_namesakes(infer, *count, rest);
    if (!count || rest == 0) {
      (*target)[*open] = infer.runtime_size(*open, count);
    } else {
      (*target)[*open] = exact ? *exact : floor_div(*count, rest);
    }
  }
  if (count) {
    infer.tie(*count, product(*target));
    if (rank == 1 && count->constant()) target = Shape{*count};
    if (!open) refine_joined(infer, *target);
  }
  set_reshaped(infer, *target);
}

void infer_flatten(Infer& infer) {
  const Shape& from = infer.shape(0);
  const int rank = infer.rank(0);
  const int axis = infer.node.get<int64_t>("axis", 1) == rank ? rank : axis_attribute(infer.node, 1, rank);
  set_reshaped(infer, {product(dims_between(from, 0, axis)), product(dims_between(from, axis, rank))});
}

void infer_squeeze(Infer& infer) {
  const Shape& from = infer.shape(0);
  const std::vector<int> axes = axes_of(infer.node, attribute_or_input(infer.node, "axes", 1), infer.rank(0));
  Shape shape;
  for (int axis = 0; axis < infer.rank(0); ++axis) {
    if (!axes.empty()) {
      if (std::ranges::count(axes, axis) == 0) shape.push_back(from[axis]);
    } else if (!infer.domain.assume_equal(from[axis], 1)) {
      if (from[axis] != 0 && !infer.domain.assume_at_most(2, from[axis])) throw NotKnown();
      shape.push_back(from[axis]);
    }
  }
  set_reshaped(infer, shape);
}

void infer_unsqueeze(Infer& infer) {
  Shape shape = infer.shape(0);
  const Integers added = attribute_or_input(infer.node, "axes", 1);
  std::vector<int> axes = axes_of(infer.node, added, static_cast<int>(shape.size() + added.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + std::min<int64_t>(axis, std::ssize(shape)), 1);
  set_reshaped(infer, shape);
}

Values retile_reshape(Tile& tile) { return {tile.build.reshape(tile.inputs[0], tile.shapes[0])}; }

std::vector<int> permutation_of(const Node& node) {
  const int rank = node.inputs[0]->rank();
  Integers reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return axes_of(node, node.get<Integers>("perm", reversed), rank);
}

void infer_transpose(Infer& infer) {
  const Shape& from = infer.shape(0);
  const std::vector<int> permutation = permutation_of(infer.node);
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) shape.push_back(from[permutation.at(axis)]);
  infer.set(shape);
  if (!infer.fact(0).contents) return;
  infer.set_contents(tabulate(shape, [&](const Integers& index) {
    Integers source(index.size());
    for (size_t axis = 0; axis < index.size(); ++axis) source[permutation[axis]] = index[axis];
    return element_at(infer.fact(0), source);
  }));
}

Signature transpose_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  for (const int from : permutation_of(node))
    factors.push_back(map_factor({from}, {static_cast<int>(factors.size())}));
  return factors;
}

void infer_expand(Infer& infer) {
  const Shape shape = infer.broadcast(infer.shape(0), infer.sizes(1));
  infer.set(shape);
  infer.set_contents(
      tabulate(shape, [&](const Integers& index) { return element_at(infer.fact(0), index); }));
}

Signature expand_factors(const Node& node, Domain& domain) {
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const auto own = broadcast_axis(node.inputs[0]->shape(), node.output()->shape(), axis, domain);
    if (own) factors.push_back(map_factor({*own}, {axis}));
  }
  return factors;
}

void infer_tile(Infer& infer) {
  const Shape& from = infer.shape(0);
  const Shape repeats = infer.sizes(1);
  Shape shape;
  for (size_t axis = 0; axis < from.size(); ++axis) shape.push_back(from[axis] * repeats.at(axis));
  infer.set(shape);
  if (!infer.fact(0).contents) return;
  infer.set_contents(tabulate(shape, [&](Integers index) {
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] %= from[axis].constant().value_or(1);
    return element_at(infer.fact(0), index);
  }));
}

Signature tile_factors(const Node& node, Domain& /*domain*/) {
  Signature factors;
  if (!node.inputs[1]->fact.integers()) return factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const bool repeated = node.inputs[0]->shape()[axis] != node.output()->shape()[axis];
    factors.push_back(repeated ? positional_factor({}, {axis}) : map_factor({axis}, {axis}));
  }
  return factors;
}

Values retile_tile(Tile& tile) {
  if (tile.factor.input(0) != kNoAxis) return tile.clone();
  Builder& build = tile.build;
  const int axis = tile.factor.output();
  Value* indices = build.op("Mod", {build.range(tile.offset, tile.length, tile.token),
                                    build.integer(maximum(tile.inputs[0]->shape()[axis], 1))});
  Shape repeats = tile.node.inputs[1]->fact.integers().value_or(Shape());
  repeats.at(axis) = 1;
  tile.inputs = {build.op("Gather", {tile.inputs[0], indices}, {{"axis", int64_t{axis}}}),
                 build.integers(repeats)};
  return tile.clone();
}

int64_t block_size(const Node& node) { return positive(node, "block size", node.get<int64_t>("blocksize")); }

template <bool kToSpace>
void infer_blocks(Infer& infer) {
  const Shape& from = infer.shape(0, 4);
  const Expr block = block_size(infer.node);
  if (kToSpace) {
    infer.set({from[0], floor_div(from[1], block * block), from[2] * block, from[3] * block});
  } else {
    infer.set({from[0], from[1] * block * block, floor_div(from[2], block), floor_div(from[3], block)});
  }
}

template <bool kToSpace>
Signature block_factors(const Node& node, Domain& /*domain*/) {
  const Window window = kToSpace ? Window{.up = block_size(node)} : Window{.down = block_size(node)};
  return {map_factor({0}, {0}), positional_factor({2}, {2}, window), positional_factor({3}, {3}, window)};
}

Scalar reshaped_element(Evaluation& at) {
  return at.read(0, at.reshaped(at.index, at.result().shape(), at.node.inputs[0]->shape()));
}

Scalar transposed_element(Evaluation& at) {
  Shape from(at.index.size());
  for (size_t axis = 0; const int source : permutation_of(at.node)) from[source] = at.index[axis++];
  return at.read(0, from);
}

Scalar tiled_element(Evaluation& at) {
  Shape from;
  for (const Expr size : at.node.inputs[0]->shape()) {
    const Expr whole = at.result().shape()[from.size()];
    const std::optional<Expr> repeats = size != 0 ? exact_div(whole, size) : std::nullopt;
    if (!repeats) throw NotExpressible();
    from.push_back(at.reshaped({at.index[from.size()]}, {whole}, {*repeats, size})[1]);
  }
  return at.read(0, from);
}

Operator reshaping(void (*infer)(Infer&)) {
  return {.infer = infer,
          .retile = retile_reshape,
          .traits = Operator::kReshapes | Operator::kMoves,
          .magnitude = of_first, .element = reshaped_element};
}

}  // namespace

void register_layouts(Registry& registry) {
  constexpr unsigned kMoves = Operator::kMoves;
  registry.add({"Reshape(2) allowzero"}, reshaping(infer_reshape));
  registry.add({"Flatten axis"}, reshaping(infer_flatten));
  registry.add({"Squeeze(2) axes"}, reshaping(infer_squeeze));
  registry.add({"Unsqueeze(2) axes"}, reshaping(infer_unsqueeze));
  registry.add({"Transpose perm"}, {.infer = infer_transpose,
                                    .signature = transpose_factors,
                                    .traits = kMoves | Operator::kPermutes,
                                    .magnitude = of_first, .element = transposed_element});
  registry.add(
      {"Expand(2)"},
      {.infer = infer_expand,
       .signature = expand_factors,
       .retile = [](Tile& tile) { return Values{tile.build.expand(tile.inputs[0], tile.shapes[0])}; },
       .traits = kMoves | Operator::kRepeats,
       .magnitude = of_first, .element = [](Evaluation& at) { return at.operand(0); }});
  registry.add({"Tile(2)"}, {.infer = infer_tile,
                             .signature = tile_factors,
                             .retile = retile_tile,
                             .traits = kMoves,
                             .magnitude = of_first, .element = tiled_element});
  registry.add({"DepthToSpace blocksize mode=CRD|DCR"}, {.infer = infer_blocks<true>,
                                                         .signature = block_factors<true>,
                                                         .traits = kMoves,
                                                         .magnitude = of_first});
  registry.add({"SpaceToDepth blocksize"}, {.infer = infer_blocks<false>,
                                            .signature = block_factors<false>,
                                            .traits = kMoves,
                                            .magnitude = of_first});
}

}  // namespace onnxfit
