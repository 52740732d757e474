#include "tile/tile_emitter.h"

#include <algorithm>

#include "cost/fusion.h"

namespace onnxfit {
namespace {

// `value` holds `extent` positions of the cut, and `positions` names `length` of them.
Value* gathered(Builder& build, Value* value, const Cut& cut, Expr extent, Value* positions, Expr length) {
  const Shape shape = cut.tile_shape(value->shape(), length);
  if (cut.is_plain()) return build.shaped("Gather", {value, positions}, {{"axis", int64_t{cut.axis}}}, shape);
  Value* view = build.reshape(value, cut.three_axes(value->shape(), extent));
  return build.reshape(
      build.shaped("Gather", {view, positions}, {{"axis", int64_t{1}}}, cut.three_axes(shape, length)),
      shape);
}

}  // namespace

TileEmitter::TileEmitter(const Emission& emission, Builder& build)
    : emission_(emission), pass_(emission.pass), build_(build) {
  // The halos were worked out from these bounds.
  std::unordered_set<Expr> seen;
  for (const Part& part : pass_.parts) {
    const Expr slack = part.cut.extent - pass_.units * part.step;
    if (seen.insert(slack).second) build.domain().assume_at_most(build.domain().ranges().lower(slack), slack);
  }
}

void TileEmitter::begin(Span units, Value* token) {
  if (units.length != units_.length) lengths_.clear();
  units_ = units;
  token_ = token;
  tiles_.assign(pass_.parts.size(), nullptr);
}

Span TileEmitter::span(int part) {
  const Part& at = pass_.parts[part];
  const auto [found, added] = lengths_[at.cut.extent].try_emplace(at.step);
  if (added) {
    const Expr slack = at.cut.extent - pass_.units * at.step;
    const Atom* choice = units_.length.atom();
    // The same length as the general form, but one whose bound is plain to see.
    found->second = choice != nullptr && choice->kind == Atom::Kind::kMin
                        ? minimum(slack + choice->left * at.step, slack + choice->right * at.step)
                        : slack + units_.length * at.step;
    const int64_t most = build_.domain().ranges().upper(slack);
    if (emission_.plan.orders_by_data && !slack.constant() && build_.domain().assume_at_most(slack, most))
      build_.cap(found->second, units_.length * at.step + most);
  }
  return {units_.offset * at.step, found->second};
}

// A compiler that bounds each size by intervals overrates a Slice between two computed ends.
bool TileEmitter::takes_by_index(const Value& value, Expr extent, Span range, const Value* token) {
  Domain& domain = build_.domain();
  const bool is_plain = range.offset.constant() && range.length.constant();
  const bool is_all = range.offset == 0 && range.length == extent;
  return emission_.plan.orders_by_data && ((!is_plain && !is_all) || token != nullptr) &&
         !value.fact.contents &&
         // A Slice would clamp.
         domain.assume_at_most(0, range.offset) &&
         domain.assume_at_most(range.offset + range.length, extent) && domain.assume_at_most(0, range.length);
}

// `value` holds `extent` positions of the part's cut.
Value* TileEmitter::take(Value* value, int part, Expr extent, Span range, Value* token) {
  const Cut& cut = pass_.parts[part].cut;
  if (takes_by_index(*value, extent, range, token)) {
    build_.cap(range.length, span(part).length);
    return gathered(build_, value, cut, extent, build_.range(range.offset, range.length, token),
                    range.length);
  }
  if (emission_.plan.orders_by_data) token = nullptr;
  const Shape shape = cut.tile_shape(value->shape(), range.length);
  if (cut.outer != 1) {
    Value* view = build_.reshape(value, cut.three_axes(value->shape(), extent));
    return build_.reshape(build_.slice(view, 1, range.offset, range.length, token), shape);
  }
  Value* taken = build_.slice(value, cut.axis, range.offset * cut.inner, range.length * cut.inner, token);
  // A reader of the model would have to prove, for every trip, that the slice does not clamp.
  return pass_.is_loop && taken != value ? build_.restate(taken) : taken;
}

Value* TileEmitter::read(int index, Span range) {
  const Part& part = pass_.parts[index];
  const auto slice = [&](Value* value) {
    return take(value, index, part.cut.extent, range, value->initializer ? nullptr : token_);
  };
  const auto shards = emission_.emitted.shards.find(part.value);
  if (shards == emission_.emitted.shards.end()) return slice(part.value);
  Values pieces;
  for (Value* shard : shards->second) pieces.push_back(slice(shard));
  const int axis = emission_.plan.shards.at(part.value).axis;
  return build_.concat(pieces, axis, part.value->shape()[axis]);
}

Value* TileEmitter::tile(int part) {
  if (tiles_[part] == nullptr) tiles_[part] = read(part, span(part));
  return tiles_[part];
}

Value* TileEmitter::crop(int part, Span range) {
  if (tiles_[part] == nullptr) return read(part, range);
  const Span held = span(part);
  return take(tiles_[part], part, held.length, {range.offset - held.offset, range.length}, nullptr);
}

Value* TileEmitter::crop_padded(int part, Span range) {
  const Cut& cut = pass_.parts[part].cut;
  const Span held = span(part);
  Value* whole = tile(part);
  Value* last = build_.integer(held.length - 1);
  Value* positions = build_.extremum(false, build_.range(range.offset - held.offset, range.length), last);
  return gathered(build_, whole, cut, held.length, positions, range.length);
}

Values TileEmitter::shards_of(int part, Value* piece) {
  const auto shards = emission_.plan.shards.find(pass_.parts[part].value);
  if (shards == emission_.plan.shards.end()) return {piece};
  const auto [axis, size] = shards->second;
  const int64_t length = piece->shape()[axis].constant().value_or(0);
  Values pieces;
  for (int64_t start = 0; start < length; start += size)
    pieces.push_back(build_.slice(piece, axis, start, std::min(size, length - start)));
  return pieces;
}

void TileEmitter::compute(const Step& step) {
  const Node& node = *emission_.nodes[step.position];
  build_.set_prefix(node.output()->name);
  const Span range = span(step.outputs.front());
  Tile work{node, step.transfer->factor, build_, node.inputs, range.offset, range.length};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] != kWholeValue) {
      work.inputs[i] = tile(step.inputs[i]);
    } else if (pass_.own_weights.contains(node.inputs[i])) {
      work.inputs[i] = build_.copy_of(node.inputs[i]);
    } else if (pass_.is_loop && is_read_transposed(node, node.inputs[i])) {
      const Node& transpose = *node.inputs[i]->producer;
      work.inputs[i] = build_.clone(transpose, transpose.inputs, {node.inputs[i]->shape()}).front();
    }
  }
  work.token = token_;
  if (const auto i = step.waiting_operand) work.inputs[*i] = build_.after(work.inputs[*i], token_);
  for (const int part : step.outputs) {
    Shape& shape = work.shapes.emplace_back();
    if (part != kWholeValue)
      shape = pass_.parts[part].cut.tile_shape(pass_.parts[part].value->shape(), span(part).length);
  }
  if (work.factor.kind == Factor::Kind::kNormalize)
    work.statistics = emission_.emitted.statistics.at(step.position);
  const auto retile = operator_of(node).retile;
  const Values results = retile != nullptr ? retile(work) : work.clone();
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == kWholeValue) continue;
    tiles_[step.outputs[i]] = results.at(i);
    if (std::ranges::count(work.inputs, results[i]) == 0) results[i]->fact.shape = work.shapes[i];
  }
}

Values TileEmitter::fold(const Step& step, Span range, const Values& state) {
  const Node& node = *emission_.nodes[step.position];
  build_.set_prefix(node.output()->name);
  Tile work{node, step.transfer->factor, build_, node.inputs, range.offset, range.length};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] != kWholeValue) work.inputs[i] = crop(step.inputs[i], range);
  }
  work.state = state;
  return work.factor.carries ? carry(step, work) : operator_of(node).fold.step(work, state);
}

Values TileEmitter::carry(const Step& step, Tile& work) {
  const int result = step.outputs.front();
  const Part& part = pass_.parts[result];
  work.shapes = {part.cut.tile_shape(part.value->shape(), work.length)};
  const Values results = operator_of(work.node).retile(work);
  tiles_[result] = results.front();
  if (const Span held = span(result); held.offset != work.offset || held.length != work.length) {
    Value* first = build_.integer(0);
    Value* positions = build_.extremum(true, build_.range(held.offset - work.offset, held.length), first);
    positions = build_.extremum(false, positions, build_.integer(work.length - 1));
    tiles_[result] = gathered(build_, results.front(), part.cut, work.length, positions, held.length);
  }
  return {results.begin() + 1, results.end()};
}

Span tile_around(const Pass& pass, Expr begin, Expr end, Expr most) {
  const auto first = begin.constant();
  const auto last = end.constant();
  if (const auto all = pass.units.constant(); all && first && last) {
    const int64_t stop = std::min(*all, std::max(*last + pass.trail, pass.least));
    const int64_t start = std::max<int64_t>(std::min(*first - pass.lead, stop - pass.least), 0);
    return {start, stop - start};
  }
  // All tiles have one length, and slide inward at the ends, so that none is empty however short the tensor
  // is.
  const Expr length = minimum(pass.units, most + pass.lead + pass.trail);
  return {minimum(maximum(begin - pass.lead, 0), pass.units - length), length};
}

}  // namespace onnxfit
