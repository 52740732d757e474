#include "tile/rolled.h"

#include <algorithm>

#include "tile/trace.h"

namespace onnxfit {
namespace {

constexpr int kOpsetOfBfloat16Loop = 16;

// Each trip owns `owned` units, but for the last, which owns at least one.
struct Trips {
  Expr count, owned;
};

Trips trips_of(const Pass& pass, const Domain& domain) {
  const int64_t most = ceil_div(std::max<int64_t>(domain.ranges().upper(pass.units), 1), pass.tiles);
  const Expr count = maximum(ceil_div(pass.units, most), 1);
  // The minimum changes no value, but makes the bound plain to see.
  return {count, minimum(ceil_div(pass.units, count), most)};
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
    // The Loop only hands the token on, to take its turn among the passes.
    Value*& token = emission_.emitted.token;
    body_.outputs.push_back(add_input("onnxfit/order", {DataType::kInt64, Shape{1}}));
    operands_ = {outer_.scalar(trips_.count), outer_.scalar(1, DataType::kBool),
                 token != nullptr ? token : outer_.integer(0)};
    emit_body(outer_.domain().add_runtime_symbol(trip->name, {Source::Kind::kElement, trip, 0}, 0,
                                                 trips_.count - 1));

    outer_.set_prefix(emission_.nodes[pass_.steps.back().position]->output()->name);
    const Values results = outer_.multiple("Loop", operands_, {{"body", &body_}}, body_.outputs.size() - 1);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value& yielded = *body_.outputs[i + 1];
      const bool is_stacked = i + 2 >= operands_.size();
      results[i]->fact = {yielded.type(),
                          joined(is_stacked ? Shape{trips_.count} : Shape(), yielded.shape())};
    }
    token = outer_.zero_after({results.front()});
    Gathered gathered;
    auto next = results.begin() + 1;
    for (const Step* step : carried_) gathered.states[step].push_back(*next++);
    for (const auto& [part, piece] : stacked_)
      gathered.stitched[part].push_back(unstack(*next++, pass_.parts[part], piece->shape()));
    return gathered;
  }

 private:
  Value* add_input(const std::string& name, Fact fact) {
    Value* input = body_.inputs.emplace_back(outer_.model().new_value(name));
    input->fact = std::move(fact);
    return input;
  }

  void emit_body(Expr trip) {
    begin_ = trip * trips_.owned;
    Span units = tile_around(pass_, begin_, begin_ + trips_.owned, trips_.owned);
    if (units.length == trips_.owned && trips_.count * trips_.owned == pass_.units) units.offset = begin_;
    tiles_.begin(units, nullptr);
    for (const Step& step : pass_.steps) {
      for (const int part : kept_parts(step)) {
        if (part != kWholeValue) assume_covered(pass_.parts[part]);
      }
      if (step.outputs.empty()) {
        fold(step);
        continue;
      }
      tiles_.compute(step);
      if (step.role == Step::Role::kStitch) keep(step);
    }
    for (const auto& [part, piece] : stacked_) body_.outputs.push_back(piece);
  }

  // What `can_roll` found to hold over the profile.
  void assume_covered(const Part& part) {
    build_.domain().assume_at_most(part.cut.extent, pass_.units * part.step);
    build_.domain().assume_at_most(1, part.cut.extent);
  }

  bool is_even(const Part& part) const { return trips_.count * trips_.owned * part.step == part.cut.extent; }
  Span share(const Part& part) const { return {begin_ * part.step, trips_.owned * part.step}; }

  void keep(const Step& step) {
    for (const int index : step.outputs) {
      if (index == kWholeValue) continue;
      const Part& part = pass_.parts[index];
      Value* piece = is_even(part) ? tiles_.crop(index, share(part)) : tiles_.crop_padded(index, share(part));
      for (Value* slab : tiles_.slabs_of(index, piece)) stacked_.emplace_back(index, slab);
    }
  }

  void fold(const Step& step) {
    const Node& node = *emission_.nodes[step.position];
    const Part& part = pass_.parts[first_kept_part(step)];
    Span own = share(part);
    // The maximum too only makes a bound plain.
    if (!is_even(part)) own.length = maximum(minimum(own.length, part.cut.extent - own.offset), 1);
    const std::vector<Neutral> neutrals = operator_of(node).fold.neutral(node);
    Values state;
    // As scalars they broadcast, until the fold has shown their shapes.
    for (const Neutral& neutral : neutrals)
      state.push_back(add_input("onnxfit/state", {neutral.type, Shape()}));
    const Values next = tiles_.fold(step, own, state);
    for (size_t i = 0; i < state.size(); ++i) {
      const Shape& shape = next.at(i)->shape();
      state[i]->fact.shape = shape;
      operands_.push_back(outer_.expand(outer_.real(neutrals[i].type, neutrals[i].value), shape));
      body_.outputs.push_back(constant_dims(shape) ? next[i] : build_.restate(next[i]));
      carried_.push_back(&step);
    }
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
  std::vector<const Step*> carried_;             // for each value of a state
  std::vector<std::pair<int, Value*>> stacked_;  // a part, and a trip's piece of it or of a slab
};

}  // namespace

bool can_roll(const Pass& pass, Survey& survey, int max_rank) {
  const auto suits = [&](const Step& step) {
    const Node& node = survey.node(step.position);
    const auto neutral = operator_of(node).fold.neutral;
    if (step.outputs.empty() && (neutral == nullptr || neutral(node).empty())) return false;
    return std::ranges::all_of(kept_parts(step), [&](int index) {
      if (index == kWholeValue) return true;
      if (pass.parts[index].value->type() == DataType::kBfloat16 && node.opset < kOpsetOfBfloat16Loop)
        return false;
      // It must end within the last unit, so that every trip owns some of it and none is left over.
      const Part& part = pass.parts[index];
      const Interval slack = survey.slack(part.cut.extent, pass.units, part.step);
      return -part.step < slack.low && slack.high <= 0 &&
             survey.domain().ranges().lower(part.cut.extent) > 0 && part.value->rank() < max_rank;
    });
  };
  return pass.tiles > 1 && std::ranges::all_of(pass.steps, suits);
}

double stack_ratio(const Pass& pass, const Part& part, const Domain& domain) {
  const auto most = [&](Expr size) { return static_cast<double>(domain.ranges().upper(size)); };
  const Trips trips = trips_of(pass, domain);
  return most(trips.count) * most(trips.owned * part.step) / most(part.cut.extent);
}

Gathered emit_rolled(const Emission& emission, Builder& build) { return Roller(emission, build).run(); }

}  // namespace onnxfit
