#include "fuse/lowering.h"

#include <algorithm>

#include "analysis/sizes.h"

namespace onnxfit {

using program::Region;

class Lowering::Site : public Evaluation {
 public:
  Site(Lowering& lowering, const Value& value, const Shape& index)
      : Evaluation(*value.producer, std::ranges::find(value.producer->outputs, &value) - value.producer->outputs.begin(),
                   index, lowering.domain_),
        lowering_(lowering),
        writer_(lowering.writer),
        guards_(lowering.guards_) {}

  Scalar read(size_t input, const Shape& at) override {
    Value* value = node.input(input);
    if (value == nullptr || value->shape().size() != at.size()) throw NotExpressible();
    if (lowering_.usage_) note_read(*lowering_.usage_, input);
    return lowering_.element(value, at);
  }

  Scalar apply(Op op, std::vector<Scalar> operands) override { return writer_.apply(op, operands); }
  Scalar real(double value) override { return writer_.real(value); }
  Scalar integer(Expr formula) override { return writer_.integer(formula); }
  Expr position(Scalar integer, Expr extent) override { return lowering_.indices.position(integer, extent); }

  Shape reshaped(const Shape& at, const Shape& from, const Shape& to) override {
    return lowering_.indices.unflatten(lowering_.indices.flatten(at, from), to);
  }

  Scalar piecewise(Expr place, const std::vector<Piece>& all) override {
    std::vector<Piece> pieces;
    std::ranges::copy_if(all, std::back_inserter(pieces), [](const Piece& one) { return one.length != 0; });
    if (pieces.empty()) throw NotExpressible();
    if (pieces.size() == 1) return pieces.front().value(place);
    ++in_piece_;
    std::vector<std::pair<Scalar, Scalar>> choices;
    Expr start = 0;
    Scalar is_left = integer(1);
    for (const Piece& piece : pieces) {
      const Scalar is_before_end = &piece == &pieces.back() ? integer(1) : apply(Op::kBelow, {integer(place), integer(start + piece.length)});
      guards_.push_back(both(guards_.back(), both(is_left, is_before_end)));
      if (writer_.constant(guards_.back()) != 0)
        choices.emplace_back(is_before_end, piece.value(position(integer(place - start), piece.length)));
      guards_.pop_back();
      const std::optional<int64_t> known = writer_.constant(is_before_end);
      is_left = known ? integer(1 - *known) : negation(is_before_end);
      start = start + piece.length;
    }
    --in_piece_;
    Scalar chosen = choices.back().second;
    for (size_t i = choices.size() - 1; i-- > 0;) chosen = select(choices[i].first, choices[i].second, chosen);
    return chosen;
  }

  Scalar reduce(Op op, const Shape& at, int first_axis, const std::function<Scalar(const Shape&)>& value) override {
    const Shape row = dims_between(node.inputs[0]->shape(), first_axis, node.inputs[0]->rank());
    const int64_t length = product(row).constant().value_or(0);
    if (length < 2 || length > program::kLongestRow) throw NotExpressible();
    const Shape leading = dims_between(at, 0, first_axis);
    const auto varies = [&](Scalar step) { return (writer_.trait(step).depends & program::on(Region::kColumn)) != 0; };
    if (lowering_.usage_) {
      lowering_.usage_->columns = length;
    } else if (length != lowering_.columns_ || std::ranges::any_of(leading, [&](Expr one) { return varies(integer(one)); })) {
      throw MisplacedRows{&result()};
    }
    // The whole row is needed, whichever of its columns asks.
    guards_.push_back(*std::ranges::find_if_not(guards_.rbegin(), guards_.rend(), varies));
    is_folding_ = true;
    const Expr column = lowering_.coordinate(Region::kColumn, length);
    const Scalar folded = apply(op, {value(joined(leading, lowering_.indices.unflatten(column, row)))});
    is_folding_ = false;
    guards_.pop_back();
    return folded;
  }

 private:
  Scalar both(Scalar a, Scalar b) {
    if (const auto known = writer_.constant(a)) return *known != 0 ? b : a;
    if (const auto known = writer_.constant(b)) return *known != 0 ? a : b;
    return apply(Op::kAnd, {a, b});
  }

  void note_read(Usage& usage, size_t input) const {
    const Measure measure = over_profile(domain);
    const bool is_smaller = elements_of(node.inputs[input]->fact, measure) < elements_of(result().fact, measure);
    usage.reads.push_back({input, is_folding_, is_smaller && in_piece_ == 0});
  }

  Lowering& lowering_;
  Writer& writer_;
  std::vector<Scalar>& guards_;
  int in_piece_ = 0;
  bool is_folding_ = false;
};

std::optional<Usage> Lowering::usage_of(const Model& model, Domain& domain, Value& value) {
  const Node* node = value.producer;
  if (node == nullptr || operator_of(*node).element == nullptr || !shapes_known(*node)) return std::nullopt;
  const ValueSet alone = {&value};
  Lowering lowering(model, domain, alone);
  Usage& usage = lowering.usage_.emplace();
  try {
    Writer& writer = lowering.writer;
    const Shape index = lowering.indices.unflatten(lowering.coordinate(Region::kRow, product(value.shape())), value.shape());
    const Scalar result = lowering.element(&value, index);
    if (writer.trait(result).is_real != program::is_real(writer.result(value).type)) return std::nullopt;
    const program::Step& last = writer.step(result);
    usage.is_view = has_trait(node, Operator::kReshapes) ||
                    (last.op == Op::kLoad && (writer.trait(last.operands[0]).depends & program::kOnData) == 0);
  } catch (const NotExpressible&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // a formula that is too large
  }
  return usage;
}

Expr Lowering::coordinate(int axis, Expr extent) {
  return indices.position(writer.add({.op = Op::kCoordinate, .number = axis}), extent);
}

Scalar Lowering::element(Value* value, const Shape& index) {
  auto& known = elements_[{value, guards_.back()}];
  const auto found = std::ranges::find(known, index, &std::pair<Shape, Scalar>::first);
  if (found != known.end()) return found->second;
  if (known.size() > program::kMaxSteps || !program::is_type(static_cast<int64_t>(value->type()))) throw NotExpressible();
  if (!inlined_.contains(value)) return known.emplace_back(index, stored(value, index)).second;
  Site site(*this, *value, index);
  const Scalar result = operator_of(*value->producer).element(site);
  return known.emplace_back(index, result).second;
}

Scalar Lowering::stored(Value* value, const Shape& index) {
  const Expr flat = indices.flatten(index, value->shape());
  if (is_floating(value->type())) {
    if (const auto scalar = value->fact.constant_scalar()) return writer.real(round_to(value->type(), *scalar));
  } else {
    const Shape known = value->fact.integers().value_or(Shape());
    if (const auto at = flat.constant(); at >= 0 && at < std::ssize(known)) return writer.integer(known[*at]);
    const auto [entry, is_new] = progressions_.try_emplace(value);
    if (is_new) entry->second = progression_of(*value, model_, domain_);
    if (const auto& counts = entry->second) return writer.integer(counts->start + flat * counts->step);
  }
  const Scalar load = writer.load(value, writer.integer(flat), guards_.back());
  addresses_.emplace(load, flat);
  return load;
}

std::optional<LinearForm> Lowering::address_of(Scalar step) const {
  const auto found = addresses_.find(step);
  if (found == addresses_.end() || writer.step(step).operands[1] != guards_.front()) return std::nullopt;
  return indices.linear(found->second);
}

}  // namespace onnxfit
