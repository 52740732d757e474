#include "raise/matchers.h"
#include "raise/pattern.h"

namespace onnxfit {
namespace {

using namespace pattern;

// Two halves side by side, or as the two columns of a view.
Pattern pairs(const Pattern& first, const Pattern& second, bool interleaved) {
  const auto column = [&](const Pattern& half) {
    return interleaved ? reshaped(half).where([](const Value* one) { return one->shape().back() == 1; })
                       : half;
  };
  const Pattern both = op("Concat", {column(first), column(second)}).where([](const Value* value) {
    const Node& node = *value->producer;
    return node.inputs.size() == 2 && axis_attribute(node, 0, value->rank()) == value->rank() - 1;
  });
  return interleaved ? reshaped(both) : both;
}

}  // namespace

Raising match_rotary(const Site& site) {
  Value* result = site.node.output();
  if (arithmetic_of(&site.node) != Operator::Arithmetic::kAdd && !site.node.is("Concat") &&
      !(has_trait(&site.node, Operator::kReshapes) && site.node.inputs[0]->producer != nullptr &&
        site.node.inputs[0]->producer->is("Concat")))
    return {};
  if (result->rank() == 0) return {};
  Shape half_shape = result->shape();
  half_shape.back() = floor_div(half_shape.back(), 2);

  for (const bool interleaved : {false, true}) {
    Rotary rotary{.interleaved = interleaved};
    const Pattern x =
        slot(rotary.x).where([&](const Value* value) { return value->shape() == result->shape(); });
    const Pattern a = half_of(x, 0, interleaved, site.domain);
    const Pattern b = half_of(x, 1, interleaved, site.domain);
    const Pattern cos = slot(rotary.cos);
    const Pattern sin = slot(rotary.sin);

    const Pattern turned = pairs(op("Neg", {b}), a, interleaved).where([&](const Value* value) {
      return value->shape() == result->shape();
    });
    if (op("Add", {op("Mul", {turned, sin}), op("Mul", {x, cos})}).matches(result))
      return [rotary](Builder& build) { return rotary.emit(build); };

    // Each half by itself, with tables of half the width.
    const auto times = [&](const Pattern& half, const Pattern& table) {
      const auto is_half = [&](const Value* value) { return value->shape() == half_shape; };
      const auto is_row = [&](const Value* value) {
        return value->rank() > 0 && value->shape().back() == half_shape.back();
      };
      return op("Mul", {half.where(is_half), table.where(is_row)}).where(is_half);
    };
    if (!pairs(op("Sub", {times(a, cos), times(b, sin)}), op("Add", {times(b, cos), times(a, sin)}),
               interleaved)
             .matches(result))
      continue;
    return [rotary](Builder& build) {
      const auto widened = [&](Value* table) {
        return for_both_of_each_pair(build, table, rotary.interleaved);
      };
      return Rotary{rotary.x, widened(rotary.cos), widened(rotary.sin), rotary.interleaved}.emit(build);
    };
  }
  return {};
}

}  // namespace onnxfit
