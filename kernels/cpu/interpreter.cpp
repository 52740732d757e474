#include "cpu/interpreter.h"

#include <algorithm>

#include "program/functions.h"

namespace onnxfit::kernels::cpu {
namespace {

// The classes, as the list of steps names them.
using Real = float;
using Integer = int64_t;

}  // namespace

Interpreter::Interpreter(const Call& call, const std::vector<Id>& roots, int outer_axis, int inner_axis)
    : call_(call),
      needed_(program::needed_by(call.code, roots)),
      axes_{outer_axis, inner_axis},
      reals_(needed_.size()),
      integers_(needed_.size()) {}

std::array<int64_t, 2> Interpreter::counts_of(Id id) const {
  const auto count = [&](size_t which) { return (call_.code.depends(id) & program::on(axes_.at(which))) != 0 ? counts_.at(which) : 1; };
  return {count(0), count(1)};
}

template <class T>
Interpreter::Grid<T> Interpreter::grid(Id id, std::vector<T>& values) {
  const auto [outer, inner] = counts_of(id);
  if (std::ssize(values) < outer * inner) values.resize(outer * inner);
  return {values.data(), outer > 1 ? inner : 0, inner > 1 ? 1 : 0};
}
template Interpreter::Grid<Real> Interpreter::grid(Id, std::vector<Real>&);
template Interpreter::Grid<Integer> Interpreter::grid(Id, std::vector<Integer>&);

template <class T>
Interpreter::Grid<T> Interpreter::of(Id id) {
  if constexpr (std::is_same_v<T, Real>) {
    return reals(id);
  } else {
    return integers(id);
  }
}

template <class Takes, class Gives, class Function>
void Interpreter::map(Id id, const Function& function) {
  const auto& operands = call_.code.steps[id].operands;
  const Grid<Takes> a = of<Takes>(operands[0]);
  const Grid<Takes> b = operands[1] != program::kNone ? of<Takes>(operands[1]) : a;
  const Grid<Gives> result = of<Gives>(id);
  const auto [outer, inner] = counts_of(id);
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t j = 0; j < inner; ++j) result.data[i * inner + j] = function(a(i, j), b(i, j));
  }
}

template <class T>
void Interpreter::select(Id id) {
  const auto [condition, chosen, other] = call_.code.steps[id].operands;
  const Grid<Integer> is_first = integers(condition);
  const Grid<T> a = of<T>(chosen);
  const Grid<T> b = of<T>(other);
  const Grid<T> result = of<T>(id);
  const auto [outer, inner] = counts_of(id);
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t j = 0; j < inner; ++j) result.data[i * inner + j] = is_first(i, j) != 0 ? a(i, j) : b(i, j);
  }
}

template <class T, class Function>
void Interpreter::fold(Id id, const Function& function) {
  const Grid<T> row = of<T>(call_.code.steps[id].operands[0]);
  const Grid<T> result = of<T>(id);
  for (int64_t i = 0; i < counts_of(id)[0]; ++i) {
    std::conditional_t<std::is_same_v<T, Real>, double, T> total = row(i, 0);
    for (int64_t j = 1; j < counts_[1]; ++j) total = function(total, row(i, j));
    result(i, 0) = static_cast<T>(total);
  }
}

template <class Stored, class T>
void Interpreter::load(Id id) {
  const int64_t operand = call_.code.steps[id].number;
  const auto* data = static_cast<const Stored*>(call_.operands[operand]);
  const int64_t count = call_.size(call_.code.operands[operand].elements);
  map<Integer, T>(id, [=](Integer at, Integer guard) {
    const T value = guard != 0 && at >= 0 && at < count ? static_cast<T>(data[at]) : 0;
    return std::is_same_v<Stored, uint8_t> ? value != 0 : value;
  });
}

void Interpreter::run(const std::array<int64_t, 4>& corner, int64_t outer_count, int64_t inner_count) {
  counts_ = {outer_count, inner_count};
  for (Id id = 0; id < std::ssize(needed_); ++id) {
    if (!needed_[id]) continue;
    if (call_.code.traits[id].is_size()) {
      integers(id)(0, 0) = call_.size(id);
    } else {
      compute(id, corner);
    }
  }
}

void Interpreter::compute(Id id, const std::array<int64_t, 4>& corner) {
  const program::Step& step = call_.code.steps[id];
  const bool is_real = call_.code.traits[id].is_real;
  switch (step.op) {
    case Op::kInteger:
    case Op::kSize:
      return;
    case Op::kReal:
      reals(id)(0, 0) = call_.code.real(id);
      return;
    case Op::kCoordinate:
      for (int64_t i = 0; i < std::ranges::max(counts_of(id)); ++i) integers(id).data[i] = corner.at(step.number) + i;
      return;
    case Op::kLoad:
      switch (call_.code.operands[step.number].type) {
        case program::Type::kFloat32: return load<float, Real>(id);
        case program::Type::kFloat16: return load<Float16, Real>(id);
        case program::Type::kBfloat16: return load<BFloat16, Real>(id);
        case program::Type::kInt32: return load<int32_t, Integer>(id);
        case program::Type::kInt64: return load<int64_t, Integer>(id);
        case program::Type::kBool: return load<uint8_t, Integer>(id);
      }
      return;
    case Op::kSelect:
      return is_real ? select<Real>(id) : select<Integer>(id);
    case Op::kRowSum:
      return fold<Real>(id, [](double total, Real next) { return total + next; });
    case Op::kRowMax:
      return is_real ? fold<Real>(id, [](double most, Real next) { return larger(static_cast<Real>(most), next); })
                     : fold<Integer>(id, [](Integer most, Integer next) { return std::max(most, next); });
#define ONNXFIT_CASE(op, name, operands, takes, gives, expression) \
  case Op::op:                                                     \
    return map<takes, gives>(id, [](takes a, [[maybe_unused]] takes b) -> gives { return expression; });
      ONNXFIT_ARITHMETIC(ONNXFIT_CASE)
  }
}

}  // namespace onnxfit::kernels::cpu
