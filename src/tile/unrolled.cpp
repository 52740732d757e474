#include "tile/unrolled.h"

#include "tile/trace.h"

namespace onnxfit {
namespace {

class Unroller {
 public:
  Unroller(const Emission& emission, Builder& build)
      : emission_(emission), pass_(emission.pass), build_(build), tiles_(emission, build) {}

  Gathered run() {
    for (index_ = 0; index_ < pass_.tiles; ++index_) emit_tile();
    for (const auto& [part, shards] : pieces_) {
      build_.set_prefix(pass_.parts[part].value->name);
      for (const Values& pieces : shards)
        gathered_.stitched[part].push_back(stitch(pieces, pass_.parts[part]));
    }
    return std::move(gathered_);
  }

 private:
  Expr border(int64_t index) const { return ceil_div(pass_.units * index, pass_.tiles); }
  bool is_last() const { return index_ + 1 == pass_.tiles; }

  void emit_tile() {
    Span units = tile_around(pass_, border(index_), border(index_ + 1), border(1));
    if (index_ == 0) units.offset = 0;
    if (is_last()) units.offset = pass_.units - units.length;
    tiles_.begin(units, emission_.emitted.token);
    results_.clear();
    for (const Step& step : pass_.steps) {
      step.outputs.empty() || step.transfer->factor.carries ? fold(step) : tiles_.compute(step);
      if (step.role == Step::Role::kStitch) keep(step);
    }
    if (results_.empty()) return;
    for (Value*& result : emission_.plan.sizes_on_host ? std::span(results_) : std::span<Value*>())
      result = build_.corner_of(result, result->rank());
    emission_.emitted.token =
        emission_.plan.orders_by_data ? zero_from_elements() : build_.zero_after(results_);
  }

  // `b and not b` of one element of each result: false even for NaN, and no compiler that we know folds it.
  Value* zero_from_elements() {
    build_.set_prefix("onnxfit/order");
    Value* zero = nullptr;
    for (Value* result : results_) {
      if (result->type() == DataType::kString) continue;
      Value* element = build_.reshape_by(build_.corner_of(result, result->rank()), {-1});
      Value* b = build_.op("Greater", {element, build_.real(DataType::kFloat, 0)});
      Value* never = build_.op("And", {b, build_.op("Not", {b})});
      // The sum gives an empty result a zero too.
      if (!build_.domain().assume_at_most(1, product(result->shape())))
        never = build_.reduce("ReduceSum", build_.cast(never, DataType::kFloat), {0}, true);
      never = build_.cast(never, DataType::kInt64);
      never->fact.shape = Shape{1};
      zero = zero != nullptr ? build_.op("Add", {zero, never}) : never;
    }
    return zero;
  }

  Span owned(int part) const {
    const Part& at = pass_.parts[part];
    const bool is_even = at.cut.extent == pass_.units * at.step;
    const auto position = [&](Expr unit) {
      return is_even || unit == 0 ? unit * at.step : minimum(unit * at.step, at.cut.extent);
    };
    const Expr begin = position(border(index_));
    return {begin, (is_last() ? at.cut.extent : position(border(index_ + 1))) - begin};
  }

  void keep(const Step& step) {
    for (const int part : step.outputs) {
      if (part == kWholeValue) continue;
      const Span range = owned(part);
      if (range.length == 0) continue;
      const Values shards = tiles_.shards_of(part, tiles_.crop(part, range));
      pieces_[part].resize(shards.size());
      for (size_t i = 0; i < shards.size(); ++i) pieces_[part][i].push_back(results_.emplace_back(shards[i]));
    }
  }

  void fold(const Step& step) {
    Values& state = gathered_.states[&step];
    const bool carries = step.transfer->factor.carries;
    const int part = carries ? step.outputs.front() : first_kept_part(step);
    const Span own = owned(part);
    if (own.length == 0 && !state.empty() && !carries) return;
    const bool may_be_empty = !state.empty() &&
                              !operator_of(*emission_.nodes[step.position]).fold.accepts_empty &&
                              !build_.domain().assume_at_most(1, own.length);
    Domain& domain = build_.domain();
    const Expr extent = pass_.parts[part].cut.extent;
    Span range = own;
    if (may_be_empty) range = {minimum(own.offset, extent - 1), maximum(own.length, 1)};
    if (may_be_empty && !domain.assume_at_most(1, extent))
      range = {maximum(range.offset, 0), minimum(range.length, extent)};
    if (const Node& node = *emission_.nodes[step.position]; carries && state.empty())
      state = operator_of(node).first_state(node, build_);
    Values next = tiles_.fold(step, range, state);
    if (may_be_empty) {
      Value* counts = build_.op("Greater", {build_.scalar(own.length), build_.scalar(0)});
      for (size_t i = 0; i < next.size(); ++i) next[i] = build_.op("Where", {counts, next[i], state[i]});
    }
    state = next;
    results_.insert(results_.end(), state.begin(), state.end());
  }

  Value* stitch(Values pieces, const Part& part) {
    const Cut& cut = part.cut;
    const Shape shape = cut.tile_shape(pieces.front()->shape(), cut.extent);
    const bool is_strided = cut.outer != 1;
    for (Value*& piece : is_strided ? std::span(pieces) : std::span<Value*>()) {
      const Expr length = floor_div(piece->shape()[cut.axis], cut.outer * cut.inner);
      piece = build_.reshape(piece, cut.three_axes(shape, length));
    }
    const Expr length = is_strided ? cut.extent : shape[cut.axis];
    Value* joined = build_.concat(pieces, is_strided ? 1 : cut.axis, length);
    return build_.reshape(length.constant() || pieces.size() == 1 ? joined : build_.restate(joined), shape);
  }

  const Emission& emission_;
  const Pass& pass_;
  Builder& build_;
  TileEmitter tiles_;
  int64_t index_ = 0;
  Values results_;                             // of the current tile
  std::map<int, std::vector<Values>> pieces_;  // by part, then by shard
  Gathered gathered_;
};

}  // namespace

Gathered emit_unrolled(const Emission& emission, Builder& build) { return Unroller(emission, build).run(); }

Value* emit_range(const Emission& emission, Builder& build, Span range, Value* token) {
  const Pass& pass = emission.pass;
  const int result = pass.steps.back().outputs.front();
  const int64_t step = pass.parts[result].step;
  const Expr first = floor_div(range.offset, step);
  const Expr owned = ceil_div(range.length + step - 1, step);
  TileEmitter tiles(emission, build);
  tiles.begin(tile_around(pass, first, first + owned, owned), token);
  for (const Step& one : pass.steps) tiles.compute(one);
  return tiles.crop(result, range);
}

}  // namespace onnxfit
