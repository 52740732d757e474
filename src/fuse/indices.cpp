#include "fuse/indices.h"

#include <algorithm>
#include <ranges>

#include "sym/ranges.h"

namespace onnxfit {

Expr LinearForm::stride_of(Expr position) const {
  const auto found = std::ranges::find(strides, position, &std::pair<Expr, Expr>::first);
  return found != strides.end() ? found->second : 0;
}

Expr Indices::position(Scalar step, Expr extent) {
  if (extent == 1) return 0;
  if (const auto known = writer_.constant(step)) return *known;
  Shape& names = names_[step];
  const auto found = std::ranges::find_if(names, [&](Expr name) { return extents_.at(name) == extent; });
  if (found != names.end()) return *found;
  extents_.emplace(names.emplace_back(writer_.name(step)), extent);
  return names.back();
}

LinearForm Indices::linear(Expr index) const {
  LinearForm form;
  for (Term term : index.terms()) {
    const auto named = std::ranges::find_if(term.atoms, [&](const Atom* atom) { return extents_.contains(Expr::of(atom)); });
    if (named == term.atoms.end()) {
      form.offset = form.offset + Expr::of({term});
      continue;
    }
    const Expr position = Expr::of(*named);
    term.atoms.erase(named);
    auto entry = std::ranges::find(form.strides, position, &std::pair<Expr, Expr>::first);
    if (entry == form.strides.end()) entry = form.strides.insert(entry, {position, 0});
    entry->second = entry->second + Expr::of({term});
  }
  return form;
}

// A quotient and a remainder that meet again give back what was divided.
Expr Indices::flatten(const Shape& index, const Shape& shape) const {
  Expr flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index.at(axis);
  LinearForm form = linear(flat);
  for (const auto& [dividend, divisor, parts] : divisions_ | std::views::reverse) {
    const Expr stride = form.stride_of(parts.remainder);
    if (stride == 0 || form.stride_of(parts.quotient) != stride * divisor) continue;
    flat = flat + stride * (dividend - parts.remainder - parts.quotient * divisor);
    form = linear(flat);
  }
  return flat;
}

Shape Indices::unflatten(Expr flat, const Shape& shape) {
  Shape index(shape.size());
  const auto first = std::ranges::find_if(shape, [](Expr size) { return size != 1; }) - shape.begin();
  if (std::ranges::count(shape, 0) > 0) throw NotExpressible();
  for (auto axis = std::ssize(shape) - 1; axis >= first; --axis) {
    const Division parts = axis == first ? Division{0, flat} : divide(flat, shape[axis]);
    index[axis] = parts.remainder;
    flat = parts.quotient;
  }
  return index;
}

// Sorts the terms by whether the divisor divides them. The remainder may still pass the divisor.
Indices::Division Indices::split(Expr index, Expr divisor) const {
  const LinearForm form = linear(index);
  Expr quotient = form.offset.constant() && divisor.constant() ? floor_div(form.offset, divisor)
                                                               : exact_div(form.offset, divisor).value_or(0);
  for (const auto& [position, stride] : form.strides)
    quotient = quotient + position * exact_div(stride, divisor).value_or(0);
  return {quotient, index - quotient * divisor};
}

// Nothing unless all its terms are known not to be negative.
std::optional<Expr> Indices::largest(Expr index) const {
  const LinearForm form = linear(index);
  if (!always_at_most(0, form.offset)) return std::nullopt;
  Expr most = form.offset;
  for (const auto& [position, stride] : form.strides) {
    if (!always_at_most(0, stride)) return std::nullopt;
    most = most + stride * (extents_.at(position) - 1);
  }
  return most;
}

bool Indices::is_below(Expr index, Expr bound) const {
  const std::optional<Expr> most = largest(index);
  return most && always_at_most(*most + 1, bound);
}

Indices::Division Indices::divide(Expr index, Expr divisor) {
  auto [whole, rest] = split(index, divisor);
  if (divisor == 1 || is_below(rest, divisor)) return {whole, rest};
  const std::optional<Expr> most = largest(rest);
  if (!most) std::tie(whole, rest) = std::pair(Expr(0), index);
  // The low digits of a mixed radix take no part in the division.
  for (const auto& [position, stride] : linear(rest).strides) {
    const std::optional<Expr> outer = most && stride != 1 ? exact_div(divisor, stride) : std::nullopt;
    if (!outer) continue;
    const Division digits = split(rest, stride);
    if (!is_below(digits.remainder, stride)) continue;
    const Division high = divide(digits.quotient, *outer);
    return {whole + high.quotient, high.remainder * stride + digits.remainder};
  }
  const std::vector operands = {writer_.integer(rest), writer_.integer(divisor)};
  constexpr int64_t kAnyExtent = int64_t{1} << 40;
  const Expr extent = most ? exact_div(*most + 1, divisor).value_or(floor_div(*most, divisor) + 1) : kAnyExtent;
  const Division parts = {position(writer_.apply(Op::kQuotient, operands), extent),
                          position(writer_.apply(Op::kRemainder, operands), divisor)};
  divisions_.push_back({rest, divisor, parts});
  return {whole + parts.quotient, parts.remainder};
}

}  // namespace onnxfit
