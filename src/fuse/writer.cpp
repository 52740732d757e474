#include "fuse/writer.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace onnxfit {
namespace {

using program::kNone;

// Each operand and size is an argument of a kernel.
constexpr size_t kMaxOperands = 48;

program::Type type_of(const Value& value) {
  if (!program::is_type(static_cast<int64_t>(value.type()))) throw NotExpressible();
  return static_cast<program::Type>(value.type());
}

float real_in(const program::Step& step) { return std::bit_cast<float>(static_cast<uint32_t>(step.number)); }

}  // namespace

Scalar Writer::add(program::Step step) {
  if (const auto found = known_.find(step); found != known_.end()) return found->second;
  if (program_.steps.size() == program::kMaxSteps) throw NotExpressible();
  try {
    traits_.push_back(program::trait_of(step, traits_, program_.operands));
  } catch (const std::invalid_argument&) {
    throw NotExpressible();
  }
  program_.steps.push_back(step);
  return known_[step] = static_cast<Scalar>(traits_.size()) - 1;
}

Scalar Writer::apply(Op op, const std::vector<Scalar>& operands) {
  if (std::ssize(operands) != program::info_of(op).operands) throw NotExpressible();
  if (const std::optional<Scalar> simple = simplified(op, operands)) return *simple;
  program::Step step{op};
  std::ranges::copy(operands, step.operands.begin());
  return add(step);
}

std::optional<Scalar> Writer::simplified(Op op, const std::vector<Scalar>& operands) {
  const std::optional<int64_t> first = constant(operands.front());
  const std::optional<int64_t> last = constant(operands.back());
  if (op == Op::kSelect && first) return operands[*first != 0 ? 1 : 2];
  if (op == Op::kBelow && first && last) return integer(*first < *last ? 1 : 0);
  if (op == Op::kPlus || op == Op::kTimes) {
    const int64_t neutral = op == Op::kTimes ? 1 : 0;
    if (first == neutral) return operands.back();
    if (last == neutral) return operands.front();
  }
  if ((op == Op::kToFloat16 || op == Op::kToBfloat16) && holds_exactly(op, operands[0])) return operands[0];
  return std::nullopt;
}

bool Writer::holds_exactly(Op rounding, Scalar value) const {
  const DataType type = rounding == Op::kToFloat16 ? DataType::kFloat16 : DataType::kBfloat16;
  std::vector pending = {value};
  for (size_t next = 0; next < pending.size() && next < kMaxOperands; ++next) {
    const program::Step& one = step(pending[next]);
    if (one.op == Op::kSelect) {
      pending.insert(pending.end(), {one.operands[1], one.operands[2]});
    } else if (one.op == Op::kLoad   ? operands_[one.number]->type() != type
               : one.op == Op::kReal ? round_to(type, real_in(one)) != real_in(one)
                                     : one.op != rounding) {
      return false;
    }
  }
  return pending.size() <= kMaxOperands;
}

Scalar Writer::real(double value) {
  return add({.op = Op::kReal, .number = std::bit_cast<uint32_t>(static_cast<float>(value))});
}

// In each term the sizes are multiplied first, since the host does that once for the whole kernel.
Scalar Writer::integer(Expr formula) {
  if (const auto known = formula.constant()) return add({.op = Op::kInteger, .number = *known});
  Scalar sizes = integer(0);
  Scalar positions = sizes;
  for (Term term : formula.terms()) {
    const auto named = std::ranges::stable_partition(term.atoms, [&](const Atom* atom) { return !is_name(Expr::of(atom)); });
    Scalar product = integer(term.coefficient);
    for (const Atom* atom : term.atoms) product = apply(Op::kTimes, {integer(*atom), product});
    Scalar& sum = named.empty() ? sizes : positions;
    sum = apply(Op::kPlus, {sum, product});
  }
  return apply(Op::kPlus, {positions, sizes});
}

Scalar Writer::integer(const Atom& atom) {
  if (atom.kind != Atom::Kind::kSymbol) {
    const Op op = atom.kind == Atom::Kind::kMin ? Op::kLeast : atom.kind == Atom::Kind::kMax ? Op::kMost : Op::kFloorDiv;
    return apply(op, {integer(atom.left), integer(atom.right)});
  }
  const Expr symbol = Expr::of(&atom);
  if (is_name(symbol)) return named_.at(symbol);
  note_sizes(symbol);
  return add({.op = Op::kSize, .number = std::ranges::find(sizes_, symbol) - sizes_.begin()});
}

void Writer::note_sizes(Expr formula) {
  for (const Expr symbol : symbols_in(formula)) {
    if (std::ranges::count(sizes_, symbol) == 0) sizes_.push_back(symbol);
  }
  if (sizes_.size() > kMaxOperands) throw NotExpressible();
}

Expr Writer::name(Scalar step) {
  // No dimension's name is like this one.
  const Expr symbol = Expr::symbol(fmt::format("\n{}", named_.size()), 0);
  named_.emplace(symbol, step);
  return symbol;
}

int Writer::operand(Value* value) {
  if (std::ranges::count(operands_, value) == 0) {
    if (operands_.size() == kMaxOperands) throw NotExpressible();
    program_.operands.push_back({type_of(*value), integer(product(value->shape()))});
    operands_.push_back(value);
  }
  return static_cast<int>(std::ranges::find(operands_, value) - operands_.begin());
}

Scalar Writer::load(Value* value, Scalar offset, Scalar guard) {
  return add({Op::kLoad, {offset, guard, kNone}, operand(value)});
}

program::Result Writer::result(const Value& value) {
  program::Result result{type_of(value)};
  for (const Expr size : value.shape()) result.shape.push_back(integer(size));
  return result;
}

std::optional<int64_t> Writer::constant(Scalar id) const {
  return step(id).op == Op::kInteger ? std::optional(step(id).number) : std::nullopt;
}

bool Writer::has_real_at_most(double bound) const {
  return std::ranges::any_of(program_.steps, [&](const program::Step& one) { return one.op == Op::kReal && real_in(one) <= bound; });
}

}  // namespace onnxfit
