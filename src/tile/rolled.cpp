#include "tile/rolled.h"

#include <algorithm>

#include "tile/trace.h"

namespace onnxfit {
namespace {

constexpr int kOpsetOfBfloat16Loop = 16;

bool is_ragged(const Pass& pass) { return pass.uses_sequences && can_be_ragged(pass); }

// Each trip owns `owned` units, but for the last, which owns at least one.
struct Trips {
  Expr count, owned;
};

Trips trips_of(const Pass& pass, const Domain& domain) {
  const int64_t most = ceil_div(std::max<int64_t>(domain.ranges().upper(pass.units), 1), pass.tiles);
  Expr owned = most;
  if (pass.girth != 1) {
    owned = floor_div(checked_mul(most, domain.ranges().upper(pass.girth)), pass.girth);
    owned =
        maximum(pass.longest < domain.ranges().upper(pass.units) ? minimum(owned, pass.longest) : owned, 1);
  }
  const Expr count = maximum(ceil_div(pass.units, owned), 1);
  // Tiles of one length share the units evenly. The minimum changes no value,
  // but makes the bound plain to see.
  return {count, is_ragged(pass) ? owned : minimum(ceil_div(pass.units, count), owned)};
}

class Roller {
 public:
  Roller(const Emission& emission, Builder& outer)
      : emission_(emission),
        pass_(emission.pass),
        outer_(outer),
        trips_(trips_of(pass_, outer.domain())),
        body_(*outer.model().new_graph("tile")),
        build_(outer, body_),
        tiles_(emission, build_) {}

  Gathered run() {
    Value* trip = add_input("onnxfit/tile", {DataType::kInt64, Shape()});
    body_.outputs = {add_input("onnxfit/goes_on", {DataType::kBool, Shape()})};
    // It takes its turn among the passes by a token, which it only hands on.
    Value*& token = emission_.emitted.token;
    operands_ = {outer_.after(outer_.scalar(trips_.count), token), outer_.scalar(1, DataType::kBool)};
    if (emission_.leaves_token) {
      Value* order = add_input("onnxfit/order", {DataType::kInt64, Shape{1}});
      carry(outer_.integer(0), order);
    }
    emit_body(outer_.domain().add_runtime_symbol(trip->name, {Source::Kind::kElement, trip, 0}, 0,
                                                 trips_.count - 1));

    outer_.set_prefix(emission_.nodes[pass_.steps.back().position]->output()->name);
    const Values results = outer_.multiple("Loop", operands_, {{"body", &body_}}, body_.outputs.size() - 1);
    for (size_t i = 0; i < results.size(); ++i) results[i]->fact = body_.outputs[i + 1]->fact;
    token = emission_.leaves_token ? outer_.zero_after({results.front()}) : nullptr;
    Gathered gathered;
    for (const auto& [step, index] : states_) gathered.states[step].push_back(results[index]);
    for (const Collected& one : collected_)
      gathered.stitched[one.part].push_back(join(results[one.result], pass_.parts[one.part], one.shape));
    for (size_t i = 0; i < stacked_.size(); ++i) {
      const auto [part, piece] = stacked_[i];
      Value* stack = results[results.size() - stacked_.size() + i];
      stack->fact = {piece->type(), joined({trips_.count}, piece->shape())};
      gathered.stitched[part].push_back(unstack(stack, pass_.parts[part], piece->shape()));
    }
    return gathered;
  }

 private:
  struct Collected {
    int part;
    size_t result;  // of the Loop
    Shape shape;    // of the whole, or of a shard
  };

  Value* add_input(const std::string& name, Fact fact) {
    Value* input = body_.inputs.emplace_back(outer_.model().new_value(name));
    input->fact = std::move(fact);
    return input;
  }

  // Returns the index of the Loop's result.
  size_t carry(Value* first, Value* next) {
    operands_.push_back(first);
    body_.outputs.push_back(next);
    return body_.outputs.size() - 2;
  }

  // `piece` may be null, to add nothing.
  size_t collect(DataType type, Value* piece) {
    Value* empty = outer_.op("SequenceEmpty", {}, {{"dtype", static_cast<int64_t>(type)}});
    Value* sequence = add_input("onnxfit/pieces", empty->fact);
    if (piece != nullptr) sequence = build_.op("SequenceInsert", {sequence, piece});
    sequence->fact = empty->fact;
    return carry(empty, sequence);
  }

  void emit_body(Expr trip) {
    begin_ = trip * trips_.owned;
    Span units = {begin_, trips_.owned};
    if (pass_.lead + pass_.trail > 0 || trips_.count * trips_.owned != pass_.units) {
      units = is_ragged(pass_) ? Span{begin_, maximum(minimum(trips_.owned, pass_.units - begin_), 1)}
                               : tile_around(pass_, begin_, begin_ + trips_.owned, trips_.owned);
    }
    tiles_.begin(units, nullptr);
    for (const Step& step : pass_.steps) {
      for (const int part : kept_parts(step)) {
        if (part != kWholeValue) assume_covered(pass_.parts[part]);
      }
      if (step.outputs.empty()) {
        fold(step);
        continue;
      }
      step.transfer->factor.carries ? hand_on(step) : tiles_.compute(step);
      if (step.role == Step::Role::kStitch) pass_.uses_sequences ? keep(step) : stack(step);
    }
    if (pass_.avoids_pattern && collected_.empty()) collect(DataType::kFloat, nullptr);
    for (const auto& [part, piece] : stacked_) body_.outputs.push_back(piece);
  }

  // What `can_roll` found to hold over the profile.
  void assume_covered(const Part& part) {
    build_.domain().assume_at_most(part.cut.extent, pass_.units * part.step);
    build_.domain().assume_at_most(1, part.cut.extent);
  }

  // The maximum changes no value. It makes a bound plain to see.
  Span share(const Part& part, int64_t least) const {
    const Span full = {begin_ * part.step, trips_.owned * part.step};
    if (trips_.count * full.length == part.cut.extent) return full;
    return {full.offset, maximum(minimum(full.length, part.cut.extent - full.offset), least)};
  }

  // A ragged tile owns all that it holds.
  Value* owned_piece(int index, Span range) {
    const Part& part = pass_.parts[index];
    if (!is_ragged(pass_)) return tiles_.crop(index, range);
    return build_.reshape(tiles_.crop(index, tiles_.span(index)),
                          part.cut.tile_shape(part.value->shape(), range.length));
  }

  void keep(const Step& step) {
    for (const int index : step.outputs) {
      if (index == kWholeValue) continue;
      const Cut& cut = pass_.parts[index].cut;
      const Span range = share(pass_.parts[index], 0);
      for (Value* piece : tiles_.shards_of(index, owned_piece(index, range))) {
        const Shape shape = cut.tile_shape(piece->shape(), cut.extent);
        if (cut.outer != 1) piece = build_.reshape(piece, cut.three_axes(shape, range.length));
        collected_.push_back({index, collect(piece->type(), piece), shape});
      }
    }
  }

  void stack(const Step& step) {
    for (const int index : step.outputs) {
      if (index == kWholeValue) continue;
      const Part& part = pass_.parts[index];
      const Span full = {begin_ * part.step, trips_.owned * part.step};
      Value* piece = trips_.count * full.length == part.cut.extent ? tiles_.crop(index, full)
                                                                   : tiles_.crop_padded(index, full);
      for (Value* shard : tiles_.shards_of(index, piece)) stacked_.emplace_back(index, shard);
    }
  }

  void fold(const Step& step) {
    const Node& node = *emission_.nodes[step.position];
    const int part = first_kept_part(step);
    const std::vector<Neutral> neutrals = operator_of(node).fold.neutral(node);
    Values state;
    // As scalars they broadcast, until the fold has shown their shapes.
    for (const Neutral& neutral : neutrals)
      state.push_back(add_input("onnxfit/state", {neutral.type, Shape()}));
    const size_t first = body_.nodes.size();
    const Values next =
        tiles_.fold(step, is_ragged(pass_) ? tiles_.span(part) : share(pass_.parts[part], 1), state);
    for (size_t i = 0; i < state.size(); ++i) {
      const Shape& shape = next.at(i)->shape();
      state[i]->fact.shape = shape;
      Value* folded = constant_dims(shape) ? next[i] : build_.restate(next[i]);
      Value* start = outer_.expand(outer_.real(neutrals[i].type, neutrals[i].value), shape);
      states_.emplace_back(&step, carry(start, folded));
    }
    for (const Node* added : std::span(body_.nodes).subspan(first)) {
      for (const Value* input : has_trait(added, Operator::kElementwise) ? added->inputs : Values()) {
        if (input != nullptr && input->fact.shape && added->output()->fact.shape == Shape())
          added->output()->fact.shape = input->shape();
      }
    }
  }

  void hand_on(const Step& step) {
    const Node& node = *emission_.nodes[step.position];
    const int part = step.outputs.front();
    const Values first = operator_of(node).first_state(node, outer_);
    Values state;
    for (const Value* value : first)
      state.push_back(add_input("onnxfit/state", {value->type(), value->shape()}));
    const Values next =
        tiles_.fold(step, is_ragged(pass_) ? tiles_.span(part) : share(pass_.parts[part], 1), state);
    for (size_t i = 0; i < first.size(); ++i) states_.emplace_back(&step, carry(first[i], next.at(i)));
  }

  Value* join(Value* sequence, const Part& part, const Shape& shape) {
    const Cut& cut = part.cut;
    const bool is_strided = cut.outer != 1;
    const int axis = is_strided ? 1 : cut.axis;
    sequence->fact.pieces = std::make_shared<Pieces>(Pieces{
        part.value->type(), trips_.count, is_strided ? cut.three_axes(shape, cut.extent) : shape, axis});
    outer_.set_prefix(part.value->name);
    Value* whole = outer_.op("ConcatFromSequence", {sequence}, {{"axis", int64_t{axis}}});
    if (is_strided) return outer_.reshape(whole, shape);
    // A runtime copies for a Reshape that gives an output.
    return outer_.is_output(part.value) ? whole : outer_.restate(whole);
  }

  // From [trips, before, owned, after] to [before, extent, after].
  Value* unstack(Value* stack, const Part& part, const Shape& piece) {
    const Cut& cut = part.cut;
    const Shape axes = cut.three_axes(piece, trips_.owned * part.step);
    outer_.set_prefix(part.value->name);
    if (axes[0] != 1)
      stack = outer_.transpose(outer_.reshape(stack, {trips_.count, axes[0], axes[1] * axes[2]}), {1, 0, 2});
    stack = outer_.reshape(stack, {axes[0], trips_.count * axes[1], axes[2]});
    Value* whole = outer_.slice(stack, 1, 0, cut.extent);
    const Shape shape = cut.tile_shape(piece, cut.extent);
    return whole->shape() == shape ? outer_.restate(whole) : outer_.reshape(whole, shape);
  }

  const Emission& emission_;
  const Pass& pass_;
  Builder& outer_;
  Trips trips_;
  Graph& body_;
  Builder build_;
  TileEmitter tiles_;
  Expr begin_;  // the first unit that a trip owns
  Values operands_;
  std::vector<std::pair<const Step*, size_t>> states_;  // each value of a state, as a result of the Loop
  std::vector<Collected> collected_;
  std::vector<std::pair<int, Value*>> stacked_;  // a part, and a trip's piece of it or of a shard
};

}  // namespace

bool can_be_ragged(const Pass& pass) {
  const auto needs_one_length = [](const Step& step) { return step.transfer->factor.fixed_length; };
  return pass.lead + pass.trail == 0 && std::ranges::none_of(pass.steps, needs_one_length);
}

bool can_roll(const Pass& pass, bool uses_sequences, Survey& survey, int max_rank) {
  const auto suits = [&](const Step& step) {
    const Node& node = survey.node(step.position);
    if (step.outputs.empty()) {
      const auto neutral = operator_of(node).fold.neutral;
      if (neutral == nullptr || neutral(node).empty()) return false;
    }
    return std::ranges::all_of(kept_parts(step), [&](int index) {
      if (index == kWholeValue) return true;
      // It must end within the last unit, so that every trip owns some of it and none is left over.
      const Part& part = pass.parts[index];
      const Interval slack = survey.slack(part.cut.extent, pass.units, part.step);
      const bool is_bfloat16 = part.value->type() == DataType::kBfloat16;
      const bool can_hold = uses_sequences ? !is_bfloat16
                                           : part.value->rank() < max_rank &&
                                                 (!is_bfloat16 || node.opset >= kOpsetOfBfloat16Loop);
      return can_hold && -part.step < slack.low && slack.high <= 0 &&
             survey.domain().ranges().lower(part.cut.extent) > 0;
    });
  };
  return std::ranges::all_of(pass.steps, suits);
}

Gathered emit_rolled(const Emission& emission, Builder& build) { return Roller(emission, build).run(); }

}  // namespace onnxfit
