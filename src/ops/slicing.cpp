// Operators that crop, split, join and pad.
#include <algorithm>
#include <numeric>

#include "ops/axes.h"
#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// Exporters write "to the end" as any of several huge numbers.
constexpr int64_t kEndOfAxis = (int64_t{1} << 31) - 1;
// A joined axis with a longer formula than this becomes a symbol of its own.
constexpr size_t kMaxJoinedTerms = 12;

// A bound of `size` over the profile that is checked at run time, if there is one.
std::optional<int64_t> assume_bounded(Domain& domain, Expr size) {
  const int64_t most = domain.ranges().upper(size);
  return most != kUnbounded && domain.assume_at_most(size, most) ? std::optional(most) : std::nullopt;
}

Expr from_the_end(Domain& domain, Expr index, Expr size) {
  if (const auto known = index.constant()) {
    if (*known >= kEndOfAxis && (*known > kUnbounded / 4 || domain.assume_at_most(size, *known))) return size;
    if (*known < -kUnbounded / 4) return -1;
    return *known < 0 ? size + index : index;
  }
  if (domain.assume_at_most(0, index)) return index;
  if (domain.assume_at_most(index, -1)) return size + index;
  return index + size * minimum(maximum(-index, 0), 1);
}

Stretch stretch_of(Domain& domain, Expr size, Expr start, Expr end, int64_t step) {
  start = from_the_end(domain, start, size);
  end = from_the_end(domain, end, size);
  if (step < 0) {
    start = domain.smaller(domain.larger(start, 0), size - 1);
    return {start, ceil_div(domain.larger(start - domain.larger(end, -1), 0), checked_mul(step, -1)), step};
  }
  start = domain.larger(start, 0);
  // In this form a short slice has a small bound, whatever is known of where it starts.
  return {start, ceil_div(domain.larger(domain.smaller(end - start, size - start), 0), step), step};
}

// ONNX Runtime then runs to the first element, and the standard takes none.
bool runs_back_to_the_end(Expr end, int64_t step) {
  return step < 0 && (end == kEndOfAxis || end == kUnbounded);
}

// One for each axis of the data; nothing where the bounds depend on data.
std::vector<std::optional<Stretch>> stretches_of(const Node& node, Domain& domain) {
  const Infer infer(node, domain);
  const Shape& from = infer.shape(0);
  std::vector<std::optional<Stretch>> stretches;
  for (const Expr size : from) stretches.emplace_back(Stretch{0, size});
  Integers axes(infer.length(1));
  std::iota(axes.begin(), axes.end(), 0);
  const bool axes_known = !infer.has(3) || infer.fact(3).constant_integers();
  if (!axes_known) return {from.size(), std::nullopt};
  if (infer.has(3)) axes = infer.constants(3);
  const auto starts = infer.fact(1).integers();
  const auto ends = infer.fact(2).integers();
  const auto steps = infer.has(4) ? infer.fact(4).constant_integers() : Integers(axes.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(node, axes[i], infer.rank(0));
    stretches[axis].reset();
    if (starts && ends && steps && steps->at(i) != 0 && !runs_back_to_the_end(ends->at(i), steps->at(i))) {
      stretches[axis] = stretch_of(domain, from[axis], starts->at(i), ends->at(i), steps->at(i));
    }
  }
  return stretches;
}

void infer_slice(Infer& infer) {
  const auto stretches = stretches_of(infer.node, infer.domain);
  Shape shape;
  for (int axis = 0; axis < infer.rank(0); ++axis) {
    const std::optional<Stretch>& stretch = stretches[axis];
    shape.push_back(stretch ? stretch->length : infer.runtime_size(axis, infer.shape(0)[axis]));
  }
  infer.set(shape);
  if (!infer.fact(0).contents) return;
  infer.set_contents(tabulate(shape, [&](Integers index) -> std::optional<Element> {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const Stretch stretch = stretches[axis].value_or(Stretch());
      index[axis] = (stretch.start + Expr(index[axis]) * stretch.step).constant().value_or(-1);
      if (index[axis] < 0) return std::nullopt;
    }
    return element_at(infer.fact(0), index);
  }));
}

Signature slice_factors(const Node& node, Domain& domain) {
  const auto stretches = stretches_of(node, domain);
  if (!std::ranges::all_of(stretches, [](const auto& stretch) { return stretch.has_value(); })) return {};
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const Stretch stretch = stretches[axis].value_or(Stretch());
    if (stretch.step == 1 && stretch.start == 0 && stretch.length == node.inputs[0]->shape()[axis]) {
      factors.push_back(map_factor({axis}, {axis}));
      continue;
    }
    factors.push_back(positional_factor({}, {axis}));
    if (stretch.step > 0) factors.push_back(positional_factor({axis}, {axis}, {.down = stretch.step}));
  }
  return factors;
}

std::vector<Stretch> slice_stretches(const Node& node, size_t /*output*/, Domain& domain) {
  std::vector<Stretch> all;
  for (const std::optional<Stretch>& stretch : stretches_of(node, domain)) {
    if (!stretch) return {};
    all.push_back(*stretch);
  }
  return all;
}

Values retile_slice(Tile& tile) {
  Builder& build = tile.build;
  const auto stretches = stretches_of(tile.node, build.domain());
  Shape starts;
  Shape ends;
  Integers axes;
  Integers steps;
  for (int axis = 0; axis < std::ssize(stretches); ++axis) {
    const Stretch stretch = stretches[axis].value_or(Stretch());
    const bool shifted = axis == tile.factor.output() && tile.factor.input(0) == kNoAxis;
    const Expr start = shifted ? stretch.start + tile.offset * stretch.step : stretch.start;
    const Expr length = tile.shapes[0][axis];
    const Expr size = tile.inputs[0]->shape()[axis];
    if (stretch.step == 1 && start == 0 && length == size) continue;
    starts.push_back(start);
    // Counted from the end, a backward slice can stop before the first element.
    ends.push_back(start + length * stretch.step - (stretch.step < 0 ? size : 0));
    axes.push_back(axis);
    steps.push_back(stretch.step);
  }
  if (axes.empty()) return {tile.inputs[0]};
  Value* first = build.integers(starts);
  if (tile.factor.input(0) == kNoAxis && !build.orders_by_data) first = build.after(first, tile.token);
  tile.inputs = {tile.inputs[0], first, build.integers(ends), build.integers(axes), build.integers(steps)};
  return tile.clone();
}

std::vector<Selection> slice_selections(const Node& node, Domain& domain) {
  if (slice_factors(node, domain).empty()) return {};
  std::vector<Selection> selections;
  for (int axis = 0; const std::optional<Stretch>& stretch : stretches_of(node, domain)) {
    if (stretch && stretch->step == 1) {
      const auto finish = [&node, axis, stretch = *stretch](Builder& build, Value* range) {
        const Factor factor = positional_factor({}, {axis});
        Tile tile{node, factor, build, {range}, -stretch.start, stretch.length, {node.output()->shape()}};
        return retile_slice(tile).front();
      };
      selections.push_back({axis, stretch->start, stretch->length, finish});
    }
    ++axis;
  }
  return selections;
}

void infer_split(Infer& infer) {
  const int axis = axis_attribute(infer.node, 0, infer.rank(0));
  const Expr whole = infer.shape(0)[axis];
  const auto count = std::ssize(infer.node.outputs);
  const auto attribute = infer.node.get<Integers>("split");
  Shape sizes =
      infer.has(1) ? infer.fact(1).integers().value_or(Shape()) : Shape(attribute.begin(), attribute.end());
  for (int64_t i = std::ssize(sizes); i < count; ++i) {
    const Expr part = ceil_div(whole, count);
    sizes.push_back(infer.has(1)    ? infer.runtime_size(axis, whole, i)
                    : i + 1 < count ? part
                                    : whole - part * i);
  }
  if (infer.node.opset < 18 && !infer.has(1) && attribute.empty())
    sizes.assign(count, floor_div(whole, positive(infer.node, "number of outputs", count)));
  Expr start;
  for (int64_t i = 0; i < count; start = start + sizes[i++]) {
    Shape shape = infer.shape(0);
    shape[axis] = sizes[i];
    infer.set(shape, i);
    if (!infer.fact(0).contents || !start.constant()) continue;
    const auto element = [&](Integers index) {
      index[axis] += start.constant().value_or(0);
      return element_at(infer.fact(0), index);
    };
    infer.set_contents(tabulate(shape, element), i);
  }
}

Signature split_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.inputs[0]->rank());
  factors.erase(factors.begin() + axis_attribute(node, 0, node.inputs[0]->rank()));
  return factors;
}

std::vector<Stretch> split_stretches(const Node& node, size_t output, Domain& /*domain*/) {
  if (std::ranges::count(node.outputs, nullptr) > 0) return {};
  const int axis = axis_attribute(node, 0, node.inputs[0]->rank());
  std::vector<Stretch> stretches;
  for (const Expr size : node.outputs[output]->shape()) stretches.push_back({0, size});
  for (size_t i = 0; i < output; ++i)
    stretches[axis].start = stretches[axis].start + node.outputs[i]->shape()[axis];
  return stretches;
}

Values decompose_split(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  const int64_t count = std::ssize(node.outputs);
  const int axis = axis_attribute(node, 0, x->rank());
  if (node.input(1) != nullptr && !node.inputs[1]->fact.constant_integers()) return {};
  Integers sizes = attribute_or_input(node, "split", 1);
  if (const auto extent = x->shape()[axis].constant(); extent && sizes.empty())
    sizes.assign(count, ceil_div(*extent, count));
  Value* even = nullptr;
  if (sizes.empty()) {
    Value* extent = build.op("Gather", {build.op("Shape", {x}), build.integer(axis)});
    even = build.op("Div", {build.op("Add", {extent, build.integer(count - 1)}), build.integer(count)});
  }
  Values pieces;
  Value* start = build.integer(0);
  for (int64_t i = 0, total = 0; i < count; ++i) {
    Value* end = even != nullptr ? build.op("Mul", {even, build.integer(i + 1)})
                                 : build.integer(total = checked_add(total, sizes.at(i)));
    pieces.push_back(build.op("Slice", {x, std::exchange(start, end), end, build.integer(axis)}));
  }
  return pieces;
}

void infer_concat(Infer& infer) {
  Shape shape = infer.shape(0);
  const int axis = axis_attribute(infer.node, 0, infer.rank(0));
  int64_t most = infer.domain.ranges().upper(shape[axis]);
  bool tracked = true;
  for (size_t i = 1; i < infer.node.inputs.size(); ++i) {
    const Shape& next = infer.shape(i);
    for (int other = 0; other < std::ssize(shape); ++other) {
      if (other != axis) shape[other] = infer.tie(shape[other], next.at(other));
    }
    most = saturating_add(std::max<int64_t>(most, 0),
                          std::max<int64_t>(infer.domain.ranges().upper(next.at(axis)), 0));
    if (tracked) shape[axis] = shape[axis] + next[axis];
    tracked = tracked && shape[axis].terms().size() <= kMaxJoinedTerms;
  }
  if (!tracked) shape[axis] = infer.runtime_size(axis, most);
  infer.set(shape);
  infer.set_contents(tabulate(shape, [&](Integers index) -> std::optional<Element> {
    for (const Value* input : infer.node.inputs) {
      const std::optional<int64_t> size = input->shape()[axis].constant();
      if (!size || index[axis] < *size) return element_at(input->fact, index);
      index[axis] -= *size;
    }
    return std::nullopt;
  }));
}

Signature concat_factors(const Node& node, Domain& domain) {
  const Shape& shape = node.output()->shape();
  const int joined_axis = axis_attribute(node, 0, node.output()->rank());
  Signature factors;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != joined_axis)
      factors.push_back(map_factor(std::vector<int>(node.inputs.size(), axis), {axis}));
  }
  // A tile is joined from slices, and either of two neighbours may be all of it.
  factors.emplace_back(positional_factor({}, {joined_axis})).copies = 2;
  // One long operand may be cut too, with the others as its padding.
  Expr before;
  for (size_t i = 0; i < node.inputs.size(); before = before + node.inputs[i++]->shape()[joined_axis]) {
    const Expr own = node.inputs[i]->shape()[joined_axis];
    if (domain.ranges().upper(own) <= domain.ranges().upper(shape[joined_axis]) / 2) continue;
    const auto front = assume_bounded(domain, before);
    const auto back = assume_bounded(domain, shape[joined_axis] - before - own);
    std::vector<int> inputs(node.inputs.size(), kNoAxis);
    inputs[i] = joined_axis;
    if (front && back)
      factors.push_back(positional_factor(inputs, {joined_axis}, {.before = *front, .after = *back}));
    break;
  }
  return factors;
}

Values retile_concat(Tile& tile) {
  if (!tile.factor.inputs.empty()) return tile.clone();
  const int axis = tile.factor.output();
  Values parts;
  Expr begin;
  for (Value* input : tile.inputs) {
    const Expr size = input->shape()[axis];
    const auto within = [&](Expr position) { return minimum(maximum(position - begin, 0), size); };
    const Expr start = within(tile.offset);
    const Expr length = within(tile.offset + tile.length) - start;
    if (length != 0) parts.push_back(tile.build.slice(input, axis, start, length, tile.token));
    begin = begin + size;
  }
  Value* result = tile.build.concat(parts, axis, tile.length);
  if (tile.length.constant() && tile.offset.constant() && begin.constant()) return {result};
  return {tile.build.restate(result)};
}

Value* concat_channels_last(const Node& node, Builder& build, const MoveChannels& moved) {
  Values pieces;
  for (Value* input : node.inputs) pieces.push_back(moved(input));
  const int rank = node.output()->rank();
  const int axis = axis_attribute(node, 0, rank);
  return build.concat(pieces, static_cast<int>(to_channels_first(rank)[axis]), node.output()->shape()[axis]);
}

// The padding before each axis of the data, then that after each.
Shape pads_of(const Infer& infer) {
  const std::optional<Shape> given = infer.fact(1).integers();
  if (!given) throw NotKnown();
  if (!infer.has(3)) return *given;
  const std::vector<int> axes = axes_of(infer.node, infer.constants(3), infer.rank(0));
  Shape pads(2 * infer.shape(0).size());
  for (size_t i = 0; i < axes.size(); ++i) {
    pads[axes[i]] = given->at(i);
    pads[axes[i] + infer.rank(0)] = given->at(i + axes.size());
  }
  return pads;
}

void infer_pad(Infer& infer) {
  infer.want(1);
  Shape shape = infer.shape(0);
  const Shape pads = infer.fact(1).integers() ? pads_of(infer) : Shape();
  for (int axis = 0; axis < infer.rank(0); ++axis) {
    shape[axis] = pads.empty() ? infer.runtime_size(axis, {})
                               : shape[axis] + pads.at(axis) + pads.at(axis + shape.size());
  }
  infer.set(shape);
}

Signature pad_factors(const Node& node, Domain& domain) {
  if (!node.inputs[1]->fact.integers()) return {};
  const Shape pads = pads_of(Infer(node, domain));
  const auto mode = node.get<std::string>("mode", "constant");
  const int rank = node.output()->rank();
  Signature factors;
  for (int axis = 0; axis < rank; ++axis) {
    if (pads[axis] == 0 && pads[axis + rank] == 0) {
      factors.push_back(map_factor({axis}, {axis}));
      continue;
    }
    const auto before = assume_bounded(domain, pads[axis]);
    const auto after = assume_bounded(domain, pads[axis + rank]);
    if (!before || !after || mode == "wrap") continue;
    Window window{.before = *before, .after = *after};
    if (mode != "constant") {
      // The padding at a true border is read from the inside, where the tile's other end must not reach.
      const int64_t reach = mode == "edge" ? 1 : std::max<int64_t>({*before, *after, 0}) + 1;
      const int64_t halo = std::max<int64_t>(*before, 0) + std::max<int64_t>(*after, 0) + reach;
      window = {.before = halo, .after = halo, .least_operand = reach};
    }
    factors.push_back(positional_factor({axis}, {axis}, window));
  }
  return factors;
}

Scalar concat_element(Evaluation& at) {
  const int axis = axis_attribute(at.node, 0, at.result().rank());
  std::vector<Evaluation::Piece> pieces;
  for (size_t input = 0; input < at.node.inputs.size(); ++input) {
    if (at.node.inputs[input]->rank() != at.result().rank()) throw NotExpressible();
    pieces.push_back({at.node.inputs[input]->shape()[axis], [&at, axis, input](Expr position) {
                        Shape from = at.index;
                        from[axis] = position;
                        return at.read(input, from);
                      }});
  }
  return at.piecewise(at.index[axis], pieces);
}

Scalar pad_element(Evaluation& at) {
  if (!at.node.inputs[1]->fact.integers() || at.node.get<std::string>("mode", "constant") != "constant")
    throw NotExpressible();
  const Shape pads = pads_of(Infer(at.node, at.domain));
  if (!std::ranges::all_of(pads, [](Expr pad) { return always_at_most(0, pad); })) throw NotExpressible();
  const Value* given = at.node.input(2);
  const Scalar fill =
      given != nullptr ? at.read(2, Shape(given->rank(), 0)) : at.number(0, at.result().type());
  const auto filled = [&](Expr) { return fill; };
  const size_t rank = at.index.size();
  const std::function<Scalar(Shape)> within = [&](Shape from) {
    const size_t axis = from.size();
    if (axis == rank) return at.read(0, from);
    const auto inside = [&](Expr position) { return within(joined(from, {position})); };
    return at.piecewise(
        at.index[axis],
        {{pads[axis], filled}, {at.node.inputs[0]->shape()[axis], inside}, {pads[axis + rank], filled}});
  };
  return within({});
}

void infer_center_crop_pad(Infer& infer) {
  Shape shape = infer.shape(0);
  const Shape sizes = infer.sizes(1);
  const auto axes = infer.node.get<Integers>("axes");
  for (size_t i = 0; i < sizes.size(); ++i) {
    shape.at(axes.empty() ? i : axis_of(infer.node, axes.at(i), infer.rank(0))) = sizes[i];
  }
  infer.set(shape);
}

}  // namespace

void register_slicing(Registry& registry) {
  constexpr unsigned kMoves = Operator::kMoves;
  registry.add({"Slice(5)"}, {.infer = infer_slice,
                              .signature = slice_factors,
                              .retile = retile_slice,
                              .traits = kMoves,
                              .stretches = slice_stretches,
                              .selections = slice_selections,
                              .magnitude = of_first,
                              .element = stretched_element});
  registry.add({"Split(2->N) axis num_outputs split"}, {.infer = infer_split,
                                                        .signature = split_factors,
                                                        .traits = kMoves,
                                                        .decompose = decompose_split,
                                                        // It cannot be cut along its own axis.
                                                        .open = decompose_split,
                                                        .stretches = split_stretches,
                                                        .magnitude = of_first,
                                                        .element = stretched_element});
  registry.add({"Concat(N) axis"}, {.infer = infer_concat,
                                    .signature = concat_factors,
                                    .retile = retile_concat,
                                    .traits = kMoves,
                                    .channels_last = concat_channels_last,
                                    .magnitude = of_any,
                                    .element = concat_element});
  registry.add({"Pad(4) mode=constant|edge|reflect|wrap"}, {.infer = infer_pad,
                                                            .signature = pad_factors,
                                                            .traits = kMoves,
                                                            .magnitude = of_any_or_zero,
                                                            .element = pad_element});
  registry.add({"CenterCropPad(2) axes"},
               {.infer = infer_center_crop_pad, .traits = kMoves, .magnitude = of_any_or_zero});
}

}  // namespace onnxfit
