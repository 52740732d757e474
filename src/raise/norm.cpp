#include <algorithm>

#include "ops/axes.h"
#include "raise/matchers.h"
#include "raise/pattern.h"

namespace onnxfit {
namespace {

using namespace pattern;
using Arithmetic = Operator::Arithmetic;

// None unless they are kept with size 1.
Integers reduced_axes(const Value* mean, Domain& domain) {
  Integers axes;
  if (mean->rank() != mean->producer->inputs[0]->rank()) return axes;
  for (const Factor& factor : signature_of(*mean->producer, domain)) {
    if (factor.kind == Factor::Kind::kReduce) axes.push_back(factor.input(0));
  }
  return axes;
}

// The norm whose result this is, if nothing else reads it.
std::optional<Norm> private_norm(const Value* value, const Uses& uses) {
  return uses.only(value) != nullptr ? Norm::of(value->producer) : std::nullopt;
}

bool is_parameter(const Value& value, const Norm& norm) {
  if (value.rank() > norm.x->rank()) return false;
  const Shape shape = padded_to_rank(value.shape(), norm.x->rank());
  const Integers own = norm.groups > 0 ? Integers{1} : norm.axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != (std::ranges::count(own, axis) > 0 ? norm.x->shape()[axis] : 1)) return false;
  }
  return true;
}

Value* unless_all(Value* parameter, double neutral) {
  const auto reals = parameter != nullptr ? parameter->fact.constant_reals() : std::nullopt;
  return reals && std::ranges::count(*reals, neutral) == std::ssize(*reals) ? nullptr : parameter;
}

}  // namespace

Raising match_norm(const Site& site) {
  const Arithmetic last = arithmetic_of(&site.node);
  Value* result = site.node.output();
  if ((last != Arithmetic::kMultiply && last != Arithmetic::kDivide) || result->type() == DataType::kDouble)
    return {};

  for (const bool centred : {true, false}) {
    Norm norm{.centred = centred};
    std::vector<const Value*> means(2);
    double epsilon = 0;
    const auto mean = [&](const Pattern& of, size_t which) {
      return op("ReduceMean", {of}).where([&means, which](const Value* value) {
        return (means[which] = value) != nullptr;
      });
    };
    const Pattern x = slot(norm.x);
    Value* centre = nullptr;
    const Pattern deviations =
        !centred
            ? x
            : op("Sub", {x, slot(centre).where([&](Value* value) { return mean(x, 0).matches(value); })});
    const Pattern variance = op("Add", {mean(power_of(deviations, 2), 1), number(epsilon)});
    const Pattern root = op("Sqrt", {variance}) | op("Pow", {variance, about(0.5)});
    const Pattern inverse =
        op("Reciprocal", {root}) | op("Div", {about(1), root}) | op("Pow", {variance, about(-0.5)});
    const Pattern whole =
        (op("Div", {deviations, root}) | op("Mul", {deviations, inverse})).where([&](Value*) {
          norm.axes = reduced_axes(means[1], site.domain);
          return !norm.axes.empty() && (!centred || reduced_axes(means[0], site.domain) == norm.axes);
        });
    if (!whole.matches(result) || norm.x->shape() != result->shape()) continue;
    norm.epsilon = static_cast<float>(epsilon);
    return [norm](Builder& build) { return norm.emit(build); };
  }
  return {};
}

Raising match_groups(const Site& site) {
  const std::optional<Norm> inner = has_trait(&site.node, Operator::kReshapes)
                                        ? private_norm(site.node.inputs[0], site.uses)
                                        : std::nullopt;
  if (!inner || !inner->centred || inner->x->rank() < 3) return {};
  const Shape& view = inner->x->shape();
  const Shape& shape = site.node.output()->shape();
  const int64_t groups = view[1].constant().value_or(0);
  const int64_t channels = shape.size() > 2 ? shape[1].constant().value_or(0) : 0;
  const bool is_by_channel = inner->groups > 0 ? inner->groups == groups
                                               : inner->axes == axes_between(2, inner->x->rank()) &&
                                                     inner->scale == nullptr && inner->bias == nullptr;
  if (groups == 0 || channels == 0 || channels % groups != 0 || !is_by_channel || view[0] != shape[0])
    return {};

  Value* x = nullptr;
  if (!reshaped(slot(x).where([&](const Value* value) { return value->shape() == shape; })).matches(inner->x))
    return {};
  return [=](Builder& build) {
    const auto spread = [&](Value* parameter, double neutral) {
      return unless_all(parameter, neutral) != nullptr ? for_each_channel(build, parameter, channels)
                                                       : nullptr;
    };
    return Norm{x, spread(inner->scale, 1), spread(inner->bias, 0), {}, groups, inner->epsilon}.emit(build);
  };
}

Raising match_affine(const Site& site) {
  const bool scales = arithmetic_of(&site.node) == Arithmetic::kMultiply;
  for (size_t side = 0; side < 2 && (scales || arithmetic_of(&site.node) == Arithmetic::kAdd); ++side) {
    const std::optional<Norm> found = private_norm(site.node.inputs[side], site.uses);
    Value* operand = site.node.inputs[1 - side];
    if (!found || operand == site.node.inputs[side] || !is_parameter(*operand, *found)) continue;
    return [=](Builder& build) {
      Norm norm = *found;
      Value* amount = norm.groups > 0 ? build.reshape_weight(operand, {norm.x->shape()[1]}) : operand;
      if (scales) norm.scale = norm.scale != nullptr ? build.op("Mul", {norm.scale, amount}) : amount;
      if (norm.bias != nullptr) {
        norm.bias = build.op(scales ? "Mul" : "Add", {norm.bias, amount});
      } else if (!scales) {
        norm.bias = amount;
      }
      return norm.emit(build);
    };
  }
  return {};
}

}  // namespace onnxfit
