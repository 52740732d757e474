#include "ir/fact.h"

namespace onnxfit {
namespace {

template <typename T, typename Convert>
std::optional<std::vector<T>> convert_all(const Fact& fact, Convert convert) {
  if (!fact.contents) return std::nullopt;
  std::vector<T> all;
  all.reserve(fact.contents->size());
  for (const Element& element : *fact.contents) {
    const std::optional<T> one = convert(element);
    if (!one) return std::nullopt;
    all.push_back(*one);
  }
  return all;
}

}  // namespace

std::optional<std::vector<Expr>> Fact::integers() const {
  if (is_floating(type)) return std::nullopt;
  return convert_all<Expr>(*this, [](const Element& element) { return element.numerator; });
}

std::optional<std::vector<int64_t>> Fact::constant_integers() const {
  if (is_floating(type)) return std::nullopt;
  return convert_all<int64_t>(*this, [](const Element& element) { return element.numerator.constant(); });
}

std::optional<std::vector<double>> Fact::constant_reals() const {
  return convert_all<double>(*this, [](const Element& element) -> std::optional<double> {
    const std::optional<int64_t> whole = element.numerator.constant();
    if (element.real || !whole) return element.real;
    return static_cast<double>(*whole) / static_cast<double>(element.divisor);
  });
}

std::optional<double> Fact::constant_scalar() const {
  if (!contents || contents->size() != 1) return std::nullopt;
  const auto reals = constant_reals();
  return reals ? std::optional(reals->front()) : std::nullopt;
}

}  // namespace onnxfit
