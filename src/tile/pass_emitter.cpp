#include "tile/pass_emitter.h"

#include <algorithm>

#include "tile/trace.h"

namespace onnxfit {
namespace {

// The tensor as [all before the extent, the extent, all after].
Shape three_axes(const Shape& shape, const Cut& cut, Expr length) {
  const std::span<const Expr> dims(shape);
  return {product(dims.first(cut.axis)) * cut.outer, length, cut.inner * product(dims.subspan(cut.axis + 1))};
}

// `value` holds `extent` positions of the cut.
Value* take(Builder& build, Value* value, const Cut& cut, Expr extent, Expr start, Expr length,
            Value* token) {
  if (cut.outer == 1) return build.slice(value, cut.axis, start * cut.inner, length * cut.inner, token);
  Value* view = build.reshape(value, three_axes(value->shape(), cut, extent));
  return build.reshape(build.slice(view, 1, start, length, token), cut.tile_shape(value->shape(), length));
}

}  // namespace

PassEmitter::PassEmitter(const Pass& pass, const std::vector<Node*>& nodes, const Plan& plan, Builder& build,
                         Emitted& emitted)
    : pass_(pass), nodes_(nodes), plan_(plan), build_(build), emitted_(emitted) {
  // The margins were worked out from these bounds.
  std::unordered_set<Expr> seen;
  for (const Part& part : pass.parts) {
    const Expr slack = part.cut.extent - pass.units * part.step;
    if (seen.insert(slack).second) build.domain().assume_at_most(build.domain().ranges().lower(slack), slack);
  }
}

Placement PassEmitter::place_around(Expr begin, Expr end, Expr owned) const {
  const Expr units = pass_.units;
  const auto first = begin.constant();
  const auto last = end.constant();
  if (const auto all = units.constant(); all && first && last) {
    const int64_t stop = std::min(*all, std::max(*last + pass_.trail, pass_.least));
    const int64_t start = std::max<int64_t>(std::min(*first - pass_.lead, stop - pass_.least), 0);
    return {start, stop - start, begin, end};
  }
  // All tiles have one length, and slide inward at the ends, so that none is empty however short the tensor
  // is.
  const Expr length = minimum(units, owned + pass_.lead + pass_.trail);
  return {minimum(maximum(begin - pass_.lead, 0), units - length), length, begin, end};
}

Placement PassEmitter::place(int64_t tile) const {
  const auto border = [&](int64_t index) { return ceil_div(pass_.units * index, pass_.tiles); };
  Placement placement = place_around(border(tile), border(tile + 1), border(1));
  if (tile == 0) placement.offset = 0;
  placement.is_last = tile + 1 == pass_.tiles;
  if (placement.is_last) placement.offset = pass_.units - placement.length;
  return placement;
}

PassEmitter::Span PassEmitter::span(int part) {
  const Part& at = pass_.parts[part];
  const auto [found, added] = lengths_[at.cut.extent].try_emplace(at.step);
  if (added) {
    const Expr slack = at.cut.extent - pass_.units * at.step;
    const Atom* choice = placement_.length.atom();
    // The same length as the general form, but one whose bound is plain to see.
    found->second = choice != nullptr && choice->kind == Atom::Kind::kMin
                        ? minimum(slack + choice->left * at.step, slack + choice->right * at.step)
                        : slack + placement_.length * at.step;
  }
  return {placement_.offset * at.step, found->second};
}

PassEmitter::Span PassEmitter::owned(int part) const {
  const Part& at = pass_.parts[part];
  const bool is_even = at.cut.extent == pass_.units * at.step;
  const auto position = [&](Expr unit) {
    return is_even || unit == 0 ? unit * at.step : minimum(unit * at.step, at.cut.extent);
  };
  const Expr begin = position(placement_.begin);
  return {begin, (placement_.is_last ? at.cut.extent : position(placement_.end)) - begin};
}

Value* PassEmitter::read(const Part& part, Span range) {
  const auto slice = [&](Value* value) {
    return take(build_, value, part.cut, part.cut.extent, range.offset, range.length,
                value->initializer ? nullptr : emitted_.token);
  };
  const auto slabs = emitted_.slabs.find(part.value);
  if (slabs == emitted_.slabs.end()) return slice(part.value);
  Values pieces;
  for (Value* slab : slabs->second) pieces.push_back(slice(slab));
  const int axis = plan_.slabs.at(part.value).axis;
  return build_.concat(pieces, axis, part.value->shape()[axis]);
}

Value* PassEmitter::tile(int part) {
  if (tiles_[part] == nullptr) tiles_[part] = read(pass_.parts[part], span(part));
  return tiles_[part];
}

Value* PassEmitter::crop(int part, Span range) {
  if (tiles_[part] == nullptr) return read(pass_.parts[part], range);
  const Span held = span(part);
  return take(build_, tiles_[part], pass_.parts[part].cut, held.length, range.offset - held.offset,
              range.length, nullptr);
}

void PassEmitter::compute(const Step& step) {
  const Node& node = *nodes_[step.position];
  const Span range = span(step.outputs.front());
  Tile work{node, step.transfer->factor, build_, node.inputs, range.offset, range.length};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] != kWholeValue) work.inputs[i] = tile(step.inputs[i]);
  }
  for (const int part : step.outputs) {
    Shape& shape = work.shapes.emplace_back();
    if (part != kWholeValue)
      shape = pass_.parts[part].cut.tile_shape(pass_.parts[part].value->shape(), span(part).length);
  }
  if (work.factor.kind == Factor::Kind::kNormalize) work.statistics = emitted_.statistics.at(step.position);
  const auto retile = operator_of(node).retile;
  const Values results = retile != nullptr ? retile(work) : work.clone();
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == kWholeValue) continue;
    tiles_[step.outputs[i]] = results.at(i);
    if (std::ranges::count(work.inputs, results[i]) == 0) results[i]->fact.shape = work.shapes[i];
  }
}

void PassEmitter::keep(const Step& step) {
  for (const int part : step.outputs) {
    if (part == kWholeValue) continue;
    const Span range = owned(part);
    if (range.length == 0) continue;
    Value* piece = crop(part, range);
    Values pieces = {piece};
    if (const auto slabs = plan_.slabs.find(pass_.parts[part].value); slabs != plan_.slabs.end()) {
      const auto [axis, size] = slabs->second;
      const int64_t length = piece->shape()[axis].constant().value_or(0);
      pieces.clear();
      for (int64_t start = 0; start < length; start += size)
        pieces.push_back(build_.slice(piece, axis, start, std::min(size, length - start)));
    }
    pieces_[part].resize(pieces.size());
    for (size_t slab = 0; slab < pieces.size(); ++slab)
      pieces_[part][slab].push_back(results_.emplace_back(pieces[slab]));
  }
}

void PassEmitter::fold(const Step& step) {
  const Node& node = *nodes_[step.position];
  const Fold& fold = operator_of(node).fold;
  Values& state = states_[&step];
  const int first = *std::ranges::find_if(step.inputs, [](int part) { return part != kWholeValue; });
  const Span own = owned(first);
  if (own.length == 0 && !state.empty()) return;
  const bool may_be_empty =
      !state.empty() && !fold.accepts_empty && !build_.domain().assume_at_most(1, own.length);
  const Span range =
      may_be_empty ? Span{minimum(own.offset, pass_.parts[first].cut.extent - 1), maximum(own.length, 1)}
                   : own;
  Tile work{node, step.transfer->factor, build_, node.inputs, range.offset, range.length};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] != kWholeValue) work.inputs[i] = crop(step.inputs[i], range);
  }
  Values next = fold.step(work, state);
  if (may_be_empty) {
    Value* counts = build_.op("Greater", {build_.scalar(own.length), build_.scalar(0)});
    for (size_t i = 0; i < next.size(); ++i) next[i] = build_.op("Where", {counts, next[i], state[i]});
  }
  state = next;
  results_.insert(results_.end(), state.begin(), state.end());
}

void PassEmitter::emit_tile(const Placement& placement) {
  if (placement.length != placement_.length) lengths_.clear();
  placement_ = placement;
  tiles_.assign(pass_.parts.size(), nullptr);
  results_.clear();
  for (const Step& step : pass_.steps) {
    const Node& node = *nodes_[step.position];
    build_.set_prefix(node.output()->name);
    if (step.outputs.empty()) {
      fold(step);
      continue;
    }
    compute(step);
    if (step.role == Step::Role::kStitch) keep(step);
  }
}

Value* PassEmitter::stitch(const Values& pieces, const Cut& cut, const Shape& shape) {
  Values views = pieces;
  Shape whole = shape;
  int axis = cut.axis;
  if (cut.outer != 1) {
    for (Value*& view : views) {
      const Expr length = floor_div(view->shape()[axis], cut.outer * cut.inner);
      view = build_.reshape(view, three_axes(shape, cut, length));
    }
    whole = three_axes(shape, cut, cut.extent);
    axis = 1;
  }
  Value* joined = build_.concat(views, axis, whole[axis]);
  // Tells whoever reads the model what the pieces add up to.
  if (!whole[axis].constant() && views.size() > 1)
    joined = build_.shaped("Reshape", {joined, build_.integers(whole)}, {}, whole);
  return build_.reshape(joined, shape);
}

void PassEmitter::finish(const Step& step) {
  const Node& node = *nodes_[step.position];
  build_.set_prefix(node.output()->name);
  if (step.outputs.empty()) {
    const Values results = operator_of(node).fold.finish(node, build_, states_.at(&step));
    if (step.role == Step::Role::kFold) return build_.define(node.outputs, results);
    emitted_.statistics[step.position] = results;
  }
  for (const int index : step.outputs) {
    if (index == kWholeValue) continue;
    const Part& part = pass_.parts[index];
    const auto slabs = plan_.slabs.find(part.value);
    for (const Values& pieces : pieces_.at(index)) {
      Shape shape = part.value->shape();
      if (slabs == plan_.slabs.end()) {
        build_.define(part.value, stitch(pieces, part.cut, shape));
        continue;
      }
      shape[slabs->second.axis] = pieces.front()->shape()[slabs->second.axis];
      emitted_.slabs[part.value].push_back(stitch(pieces, part.cut, shape));
    }
  }
}

void PassEmitter::emit() {
  for (int64_t index = 0; index < pass_.tiles; ++index) {
    emit_tile(place(index));
    // Size, because runtimes fold a Shape that they know. Times zero, because they do not fold that.
    build_.set_prefix("onnxfit/order");
    Value* token = results_.empty() ? emitted_.token : build_.integer(0);
    for (Value* result : results_)
      token = build_.shaped("Mul", {token, build_.op("Size", {result})}, {}, {1});
    emitted_.token = token;
  }
  for (const Step& step : pass_.steps) {
    if (step.role != Step::Role::kInner) finish(step);
  }
}

Value* PassEmitter::emit_range(Expr begin, Expr length) {
  const Step& sink = pass_.steps.back();
  const int64_t step = pass_.parts[sink.outputs.front()].step;
  const Expr first = floor_div(begin, step);
  const Expr owned = ceil_div(length + step - 1, step);
  placement_ = place_around(first, first + owned, owned);
  tiles_.assign(pass_.parts.size(), nullptr);
  for (const Step& one : pass_.steps) compute(one);
  return crop(sink.outputs.front(), {begin, length});
}

}  // namespace onnxfit
