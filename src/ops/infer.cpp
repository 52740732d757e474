#include "ops/infer.h"

#include <algorithm>
#include <stdexcept>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// No real model comes near it. It bounds the work on a damaged one.
constexpr int64_t kMaxRank = 64;

}  // namespace

const Fact& Infer::fact(size_t input) const {
  if (!has(input)) throw InputError("{} lacks its input {}; export the model again", node.describe(), input);
  return node.inputs[input]->fact;
}

const Shape& Infer::shape(size_t input, int least_rank) const {
  const std::optional<Shape>& known = fact(input).shape;
  if (!known) throw NotKnown();
  if (std::ssize(*known) < least_rank) {
    throw InputError("{} needs a rank of at least {}, but '{}' has the shape {}; check the input shapes",
                     node.describe(), least_rank, node.inputs[input]->name, to_string(*known));
  }
  return *known;
}

int64_t Infer::length(size_t input) const {
  const std::optional<int64_t> count = product(shape(input)).constant();
  if (!count || *count < 0 || *count > kMaxRank) throw NotKnown();
  return *count;
}

Integers Infer::constants(size_t input) const {
  std::optional<Integers> known = fact(input).constant_integers();
  if (!known) throw NotKnown();
  return std::move(*known);
}

void Infer::want(size_t input) const {
  if (!fact(input).contents) domain.wanted.insert(node.inputs[input]);
}

Shape Infer::sizes(size_t input) const {
  want(input);
  if (std::optional<Shape> known = fact(input).integers()) return std::move(*known);
  Shape symbols;
  for (int i = 0; i < length(input); ++i) {
    symbols.push_back(domain.add_runtime_symbol(fmt::format("{}[{}]", node.inputs[input]->name, i),
                                                {Source::Kind::kElement, node.inputs[input], i}, 0, {}));
  }
  return symbols;
}

void Infer::set_type(DataType type, size_t output) const {
  if (Value* value = node.output(output)) value->fact.type = type;
}

void Infer::set(Shape shape, size_t output) const {
  if (std::ssize(shape) > kMaxRank) {
    throw InputError("{} gives a tensor of rank {}, and the limit is {}", node.describe(), shape.size(),
                     kMaxRank);
  }
  if (Value* value = node.output(output)) value->fact.shape = std::move(shape);
}

void Infer::set_all(const Shape& shape) const {
  for (size_t i = 0; i < node.outputs.size(); ++i) set(shape, i);
}

void Infer::set_contents(std::optional<Contents> contents, size_t output) const {
  Value* value = node.output(output);
  if (value == nullptr || !contents || std::ssize(*contents) > kMaxKnownElements) return;
  if (product(value->shape()) == std::ssize(*contents)) value->fact.contents = std::move(contents);
}

Expr Infer::broadcast(Expr a, Expr b) const {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const auto never_one = [&](Expr size) { return size.constant() || domain.assume_at_most(2, size); };
  const bool a_full = never_one(a);
  const bool b_full = never_one(b);
  if (a_full && b_full) return tie(a, b);
  if (domain.may_assume && domain.conditional_depth == 0 && domain.declared_equal(a, b))
    return domain.tie_by_name(a, b, node);
  if (a_full || domain.assume_equal(b, 1)) return a;
  if (b_full || domain.assume_equal(a, 1)) return b;
  if (domain.assume_at_most(1, a) && domain.assume_at_most(1, b)) return domain.larger(a, b);
  return maximum(a, b) * minimum(minimum(a, b), 1);
}

Shape Infer::broadcast(const Shape& a, const Shape& b) const {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    result[result.size() - back] =
        broadcast(back <= a.size() ? a[a.size() - back] : 1, back <= b.size() ? b[b.size() - back] : 1);
  }
  return result;
}

Expr Infer::runtime_size(int axis, std::optional<Expr> most, size_t output) const {
  Value* value = node.output(output);
  if (value == nullptr) throw NotKnown();
  return domain.add_runtime_symbol(fmt::format("{}.shape[{}]", value->name, axis),
                                   {Source::Kind::kDimension, value, axis}, 0, most);
}

void infer_node(const Node& node, Domain& domain) {
  const auto rule = operator_of(node).infer;
  const DataType type =
      rule != nullptr && node.input(0) != nullptr ? node.inputs[0]->type() : DataType::kUndefined;
  for (Value* output : node.outputs) {
    if (output != nullptr) output->fact = {type};
  }
  if (rule == nullptr) return;
  try {
    Infer infer(node, domain);
    rule(infer);
  } catch (const NotKnown&) {
    return;  // the results that the rule did not reach stay without a shape
  } catch (const FormulaTooLarge&) {
    return;
  } catch (const std::out_of_range&) {
    throw InputError(
        "the attributes of {} do not suit the ranks of its inputs; check the input shapes, or "
        "export the model again",
        node.describe());
  }
}

void infer_same_shape(Infer& infer) { infer.set(infer.shape(0)); }

int axis_of(const Node& node, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw InputError("{} names axis {} of a tensor of rank {}; check the input shapes", node.describe(), axis,
                     rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int axis_attribute(const Node& node, int64_t otherwise, int rank) {
  return axis_of(node, node.get<int64_t>("axis", otherwise), rank);
}

Integers attribute_or_input(const Node& node, std::string_view attribute, size_t input) {
  if (node.input(input) == nullptr) return node.get<Integers>(attribute);
  const Fact& fact = node.inputs[input]->fact;
  if (fact.shape && product(*fact.shape) == 0) return {};
  std::optional<Integers> known = fact.constant_integers();
  if (!known) throw NotKnown();
  return std::move(*known);
}

std::vector<int> axes_of(const Node& node, const Integers& axes, int rank) {
  std::vector<int> result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(axis_of(node, axis, rank));
  return result;
}

int64_t positive(const Node& node, std::string_view what, int64_t value) {
  if (value > 0 && value <= std::numeric_limits<int32_t>::max()) return value;
  throw InputError("the {} of {} is {}, but must be from 1 to 2^31-1; export the model again", what,
                   node.describe(), value);
}

Shape dims_between(const Shape& shape, int begin, int end) {
  Shape part;
  for (int axis = begin; axis < end; ++axis) part.push_back(shape.at(axis));
  return part;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::optional<Integers> constant_dims(const Shape& shape) {
  Integers dims;
  for (const Expr dim : shape) {
    const std::optional<int64_t> size = dim.constant();
    if (!size) return std::nullopt;
    dims.push_back(*size);
  }
  return dims;
}

Contents contents_of(const Shape& integers) {
  Contents contents;
  for (const Expr integer : integers) contents.push_back({integer});
  return contents;
}

std::optional<int> broadcast_axis(const Shape& operand, const Shape& result, int axis, Domain& domain) {
  const int own = axis - static_cast<int>(std::ssize(result) - std::ssize(operand));
  if (own < 0) return kNoAxis;
  const Expr size = operand[own];
  if (size == result[axis]) return own;
  if (domain.assume_equal(size, 1)) return kNoAxis;
  if (domain.assume_at_most(2, size) || domain.assume_equal(size, result[axis])) return own;
  return std::nullopt;
}

}  // namespace onnxfit
