// Sequences of tensors. Those that a graph splits or lists itself open into plain tensors. Those that a Loop
// collects are followed through its body by analysis/inference.cpp.
#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr int64_t kMaxListed = 1024;

// One tensor of a sequence: all of `source`, or a range of one of its axes.
struct Member {
  Value* source;
  int axis = kNoAxis;
  Expr start = 0, length = 0;
  bool drops_axis = false;

  Shape shape() const {
    if (!source->fact.shape) throw NotKnown();
    Shape all = source->shape();
    if (axis != kNoAxis) all[axis] = length;
    if (drops_axis) all.erase(all.begin() + axis);
    return all;
  }

  Value* emit(Builder& build) const {
    Value* range = axis == kNoAxis ? source : build.slice(source, axis, start, length);
    return drops_axis ? build.squeeze(range, {axis}) : range;
  }
};

bool is(const Node* node, std::string_view op) {
  return node != nullptr && node->is(op) && !why_opaque(*node);
}

Shape integers_in(const Value* value) {
  const std::optional<Shape> known = value != nullptr ? value->fact.integers() : std::nullopt;
  if (!known) throw NotKnown();
  return *known;
}

// How a SplitToSequence divides its operand: by a list of lengths, or evenly.
class Division {
 public:
  explicit Division(const Node& node) : source_(node.input(0)) {
    if (source_ == nullptr || !source_->fact.shape) throw NotKnown();
    axis_ = axis_attribute(node, 0, source_->rank());
    const Value* given = node.input(1);
    drops_axis_ = given == nullptr && node.get<int64_t>("keepdims", 1) == 0;
    lengths_ = given != nullptr ? integers_in(given) : Shape{1};
    is_even_ = given == nullptr || given->rank() == 0;
    // ONNX Runtime has dropped the axis for one length too, in some versions.
    if (given != nullptr && is_even_ &&
        (node.get<int64_t>("keepdims", 1) == 0 || !(lengths_.at(0).constant() > 0)))
      throw NotKnown();
  }

  int axis() const { return axis_; }
  Expr count() const {
    return is_even_ ? ceil_div(source_->shape()[axis_], lengths_[0]) : std::ssize(lengths_);
  }

  Member at(Expr index, Domain& domain) const {
    if (is_even_) {
      const Expr start = index * lengths_[0];
      return {source_, axis_, start,
              lengths_[0] == 1 ? 1 : domain.smaller(lengths_[0], source_->shape()[axis_] - start),
              drops_axis_};
    }
    const int64_t place = index.constant().value_or(-1);
    if (place < 0 || place >= std::ssize(lengths_)) throw NotKnown();
    Expr start;
    for (int64_t i = 0; i < place; ++i) start = start + lengths_[i];
    return {source_, axis_, start, lengths_[place]};
  }

 private:
  Value* source_;
  int axis_ = 0;
  Shape lengths_;
  bool is_even_ = false, drops_axis_ = false;
};

// Throws NotKnown unless the sequence has a fixed length, and comes from nodes that say what it holds.
std::vector<Member> members_of(const Value* sequence, Domain& domain) {
  std::vector<const Node*> insertions;
  const Node* origin = sequence->producer;
  for (; is(origin, "SequenceInsert") && origin->input(0) != nullptr && origin->input(1) != nullptr;
       origin = origin->inputs[0]->producer) {
    if (std::ssize(insertions) == kMaxListed) throw NotKnown();
    insertions.push_back(origin);
  }
  std::vector<Member> members;
  if (is(origin, "SplitToSequence")) {
    const Division division(*origin);
    const int64_t count = division.count().constant().value_or(kUnbounded);
    if (count > kMaxListed) throw NotKnown();
    for (int64_t i = 0; i < count; ++i) members.push_back(division.at(i, domain));
  } else if (is(origin, "SequenceConstruct") && std::ranges::count(origin->inputs, nullptr) == 0) {
    for (Value* input : origin->inputs) members.push_back({input});
  } else if (!is(origin, "SequenceEmpty")) {
    throw NotKnown();
  }
  for (; !insertions.empty(); insertions.pop_back()) {
    const Node& node = *insertions.back();
    const int64_t count = std::ssize(members);
    const int64_t place =
        node.input(2) != nullptr ? integers_in(node.inputs[2]).at(0).constant().value_or(kUnbounded) : count;
    if (place < -count || place > count) throw NotKnown();
    members.insert(members.begin() + (place < 0 ? place + count : place), {node.inputs[1]});
  }
  return members;
}

Member member_read_by(const Node& node, Domain& domain) {
  const Expr given = integers_in(node.input(1)).at(0);
  const bool is_negative = given.constant().value_or(0) < 0;
  if (!is_negative && !domain.assume_at_most(0, given)) throw NotKnown();
  if (const Node* origin = node.inputs[0]->producer; is(origin, "SplitToSequence")) {
    const Division division(*origin);
    const Expr index = is_negative ? given + division.count() : given;
    if (!domain.assume_at_most(0, index) || !domain.assume_at_most(index + 1, division.count()))
      throw NotKnown();
    return division.at(index, domain);
  }
  const std::vector<Member> members = members_of(node.inputs[0], domain);
  const int64_t place = (is_negative ? given + std::ssize(members) : given).constant().value_or(-1);
  if (place < 0 || place >= std::ssize(members)) throw NotKnown();
  return members[place];
}

void set_pieces(const Infer& infer, Pieces pieces) {
  if (Value* sequence = infer.node.output())
    sequence->fact.pieces = std::make_shared<Pieces>(std::move(pieces));
}

void infer_empty(Infer& infer) {
  set_pieces(infer, {static_cast<DataType>(infer.node.get<int64_t>("dtype", 1)), 0});
}

void infer_split_to_sequence(Infer& infer) {
  infer.set_type(DataType::kUndefined);
  const Division division(infer.node);
  set_pieces(infer, {infer.fact(0).type, division.count(), infer.shape(0), division.axis()});
}

// Only the number of its elements is recorded.
void infer_listed(Infer& infer) {
  infer.set_type(DataType::kUndefined);
  if (infer.node.output() == nullptr) return;
  const std::vector<Member> members = members_of(infer.node.output(), infer.domain);
  Expr elements;
  for (const Member& member : members) elements = elements + product(member.shape());
  if (!members.empty()) set_pieces(infer, {members[0].source->type(), std::ssize(members), {elements}, 0});
}

void infer_member(Infer& infer) {
  if (!infer.fact(0).pieces) return;
  infer.set_type(infer.fact(0).pieces->type);
  infer.set(member_read_by(infer.node, infer.domain).shape());
}

void infer_length(Infer& infer) {
  infer.set_type(DataType::kInt64);
  infer.set({});
  // In the body of a Loop, a sequence that grows is marked as empty.
  if (const auto& pieces = infer.fact(0).pieces; pieces && pieces->count != 0)
    infer.set_contents(contents_of({pieces->count}));
}

bool is_collected(const Value& sequence) { return is(sequence.producer, "Loop"); }
bool adds_axis(const Node& node) { return node.get<int64_t>("new_axis") != 0; }

void infer_joined(Infer& infer) {
  const std::shared_ptr<const Pieces>& pieces = infer.fact(0).pieces;
  if (!pieces) return;
  infer.set_type(pieces->type);
  if (pieces->count == 0) return;
  const bool stacks = adds_axis(infer.node);
  if (is_collected(*infer.node.inputs[0])) {
    Shape shape = pieces->shape;
    const int axis = axis_attribute(infer.node, 0, static_cast<int>(shape.size()) + (stacks ? 1 : 0));
    if (stacks) shape.insert(shape.begin() + axis, 1);
    if (!pieces->ragged_axis) shape[axis] = shape[axis] * pieces->count;
    if (!pieces->ragged_axis || (pieces->ragged_axis == axis && !stacks)) infer.set(shape);
    return;
  }
  Shape whole;
  for (const Member& member : members_of(infer.node.inputs[0], infer.domain)) {
    Shape shape = member.shape();
    const int axis = axis_attribute(infer.node, 0, static_cast<int>(shape.size()) + (stacks ? 1 : 0));
    if (stacks) shape.insert(shape.begin() + axis, 1);
    for (int i = 0; i < std::ssize(whole); ++i)
      shape.at(i) = i == axis ? whole[i] + shape.at(i) : infer.tie(whole[i], shape.at(i));
    whole = shape;
  }
  infer.set(whole);
}

// Inference has found what these two read, or their results would have no shapes.
Values open_member(const Node& node, Builder& build) {
  return {member_read_by(node, build.domain()).emit(build)};
}

Values open_joined(const Node& node, Builder& build) {
  if (is_collected(*node.inputs[0])) return {};
  const int axis = axis_attribute(node, 0, node.output()->rank());
  Values pieces;
  for (const Member& member : members_of(node.inputs[0], build.domain()))
    pieces.push_back(adds_axis(node) ? build.unsqueeze(member.emit(build), {axis}) : member.emit(build));
  return {build.concat(pieces, axis, node.output()->shape()[axis])};
}

}  // namespace

void register_sequences(Registry& registry) {
  registry.add({"SequenceEmpty(0) dtype"}, {infer_empty});
  registry.add({"SplitToSequence(2) axis keepdims"}, {infer_split_to_sequence});
  registry.add({"SequenceConstruct(N)", "SequenceInsert(3)"}, {infer_listed});
  registry.add({"SequenceLength"}, {infer_length});
  registry.add({"SequenceAt(2)"}, {.infer = infer_member, .open = open_member});
  registry.add({"ConcatFromSequence axis new_axis"}, {.infer = infer_joined, .open = open_joined});
}

}  // namespace onnxfit
