#include "rewrite/skew.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "ops/padding.h"

namespace onnxfit {
namespace {

// Zeros around each run of `length` elements, which holds several rows.
struct PaddedRuns {
  Expr length;
  RowPadding zeros;
};

// Where each element of a value is among those of `base`, and of the zeros that were put between them.
struct Strided {
  Value* base;
  Expr offset;
  Shape strides;
  std::optional<PaddedRuns> runs = std::nullopt;
};

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Strided> reshaped(Strided view, const Shape& from, const Shape& to) {
  struct Run {
    Expr size, stride;
  };
  std::vector<Run> runs;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (runs.empty() || runs.back().stride != view.strides[axis] * from[axis]) runs.push_back({1, 0});
    runs.back() = {runs.back().size * from[axis], view.strides[axis]};
  }
  view.strides.assign(to.size(), 0);
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    const std::optional<Expr> rest = runs.empty() ? std::nullopt : exact_div(runs.back().size, to[axis]);
    if (!rest) return std::nullopt;
    view.strides[axis] = runs.back().stride;
    runs.back() = {*rest, runs.back().stride * to[axis]};
    if (*rest == 1) runs.pop_back();
  }
  return view;
}

// Padding that leaves the rows apart starts a base of its own.
std::optional<Strided> padded(const Node& node, const Strided& view, const RowPadding& zeros,
                              Domain& domain) {
  const Shape& from = node.inputs[0]->shape();
  if (view.runs || view.base->rank() == 0 || product(from) != product(view.base->shape()) ||
      view.offset != 0 || exact_div(from.back(), view.base->shape().back()).value_or(1) == 1 ||
      !domain.assume_at_most(0, zeros.before) || !domain.assume_at_most(0, zeros.after))
    return std::nullopt;
  return Strided{view.base, 0, dense_strides(node.output()->shape()), PaddedRuns{from.back(), zeros}};
}

std::optional<Strided> through(const Node& node, Strided view, Domain& domain) {
  const Shape& from = node.inputs[0]->shape();
  if (const auto zeros = zeros_around_rows(&node)) return padded(node, view, *zeros, domain);
  if (has_trait(&node, Operator::kReshapes)) return reshaped(view, from, node.output()->shape());
  const std::vector<Stretch> stretches = operator_of(node).stretches(node, 0, domain);
  if (std::ssize(stretches) != node.output()->rank() || stretches.size() != from.size()) return std::nullopt;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (stretches[axis].step != 1) return std::nullopt;
    view.offset = view.offset + stretches[axis].start * view.strides[axis];
  }
  return view;
}

// Row i of the result starts `offset + shift * i` into row i of the base.
struct Skew {
  Shape rows;  // the base's shape, with a row for each of the result's
  Expr offset;
  int64_t shift;
  bool spills = false;  // into the next row
  Expr zeros = 0;       // that stand in for the end of the row before
};

// Whether what comes `length` elements before each row is zeros: padding of its run, or of the row before.
bool follows_zeros(const Strided& view, Expr width, Expr length, Domain& domain) {
  const std::optional<RowPadding> own = zeros_around_rows(view.base->producer);
  return view.runs && own && view.base->shape().back() == width && domain.assume_at_most(0, length) &&
         domain.assume_at_most(length, view.runs->zeros.before) &&
         domain.assume_at_most(length, own->after) && domain.assume_at_most(length, width);
}

std::optional<Skew> skew_of(const Strided& view, const Shape& shape, Domain& domain) {
  const int row = static_cast<int>(shape.size()) - 2;
  if (row < 0 || view.strides.back() != 1) return std::nullopt;
  const Shape leading = dims_between(shape, 0, row + 1);
  const std::optional<Expr> width = exact_div(product(view.base->shape()), product(leading));
  if (!width) return std::nullopt;
  const Shape rows = joined(leading, {*width});
  Shape dense = dense_strides(rows);
  Expr offset = view.offset;
  if (const auto& runs = view.runs) {
    if (runs->length != shape[row] * *width) return std::nullopt;
    dense = dense_strides(
        joined(dims_between(shape, 0, row), {runs->zeros.before + runs->length + runs->zeros.after}));
    offset = offset - runs->zeros.before;
  }
  for (int axis = 0; axis < row; ++axis) {
    if (shape[axis] != 1 && view.strides[axis] != dense[axis]) return std::nullopt;
  }
  const int64_t shift = (view.strides[row] - *width).constant().value_or(0);
  if (shift == 0 || shape[row] == 1) return std::nullopt;
  const Expr last_start = offset + (shape[row] - 1) * shift;
  const auto stays_within = [&](Expr start, Expr length) {
    return domain.assume_at_most(0, start) && domain.assume_at_most(start + shape.back(), length);
  };
  if (!stays_within(last_start, *width)) return std::nullopt;
  if (stays_within(offset, *width)) return Skew{rows, offset, shift};
  if (shift > 0 && follows_zeros(view, *width, -offset, domain)) return Skew{rows, 0, shift, false, -offset};
  return stays_within(offset, 2 * *width) ? std::optional(Skew{rows, offset, shift, true}) : std::nullopt;
}

Value* gather(Builder& build, const Strided& view, const Skew& skew, const Shape& shape) {
  const int row = static_cast<int>(shape.size()) - 2;
  Value* data = build.reshape(view.base, skew.rows);
  if (skew.spills) {
    // The last row does not spill, so any row may follow it.
    Value* first = build.slice(data, row, 0, 1);
    Value* next = build.concat({build.slice(data, row, 1, shape[row] - 1), first}, row, shape[row]);
    data = build.concat({data, next}, row + 1, 2 * skew.rows.back());
  }
  if (skew.zeros != 0) {
    Shape pads(2 * shape.size());
    pads[row + 1] = skew.zeros;
    data = build.op("Pad", {data, build.integers(pads)});
  }
  Value* starts =
      build.unsqueeze(build.op("Mul", {build.range(0, shape[row]), build.integer(skew.shift)}), {1});
  Value* indices = build.op("Add", {starts, build.range(skew.offset, shape.back())});
  return build.op("GatherElements", {data, build.expand(indices, shape)}, {{"axis", int64_t{row + 1}}});
}

}  // namespace

void gather_skewed_rows(const Context& context, Graph& graph) {
  Domain& domain = context.domain;
  std::unordered_map<const Value*, Strided> views;
  std::unordered_set<const Value*> continued;
  for (const Node* node : graph.nodes) {
    const bool slices = operator_of(*node).stretches != nullptr && node->outputs.size() == 1;
    if ((!slices && !has_trait(node, Operator::kReshapes) && !zeros_around_rows(node)) ||
        !shapes_known(*node))
      continue;
    Value* input = node->inputs[0];
    const auto known = views.find(input);
    if (known == views.end() && !context.is_large(*input)) continue;
    const Strided before =
        known != views.end() ? known->second : Strided{input, 0, dense_strides(input->shape())};
    if (const std::optional<Strided> view = through(*node, before, domain)) {
      views.emplace(node->output(), *view);
      continued.insert(input);
    }
  }
  const bool changed = replace_nodes(context.model, domain, graph, [&](const Node& node, Builder& build) {
    const Value* result = node.output();
    const auto view = views.find(result);
    if (view == views.end() || continued.contains(result)) return Values();
    const std::optional<Skew> skew = skew_of(view->second, result->shape(), domain);
    if (!skew) return Values();
    const int64_t elements = elements_of(result->fact, over_profile(domain));
    const bool admitted =
        context.journal.admit({.kind = "selection",
                               .description = "gathered skewed rows, so that they can be cut",
                               .tensor = result->name,
                               .elements_before = elements,
                               .elements_after = elements,
                               .results = {result->name}});
    return admitted ? Values{gather(build, view->second, *skew, result->shape())} : Values();
  });
  if (changed) remove_unused(graph);
}

}  // namespace onnxfit
