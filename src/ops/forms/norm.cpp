// Layer, RMS, group and instance normalisation as one form.
#include "ops/axes.h"
#include "ops/folds.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

constexpr int kOpsetOfLayerNorm = 17;
constexpr int kOpsetOfRmsNorm = 23;

// ONNX Runtime's InstanceNormalization crashes on channels that are empty.
Value* normalize_channels(Builder& build, const Values& operands, float epsilon) {
  Value* x = operands[0];
  if (build.domain().ranges().lower(product(dims_between(x->shape(), 2, x->rank()))) > 0)
    return build.op("InstanceNormalization", operands, {{"epsilon", epsilon}});
  const Shape column = joined({x->shape()[1]}, Shape(x->rank() - 2, 1));
  Norm norm{x, build.reshape_weight(operands[1], column), build.reshape_weight(operands[2], column)};
  norm.axes = axes_between(2, x->rank());
  norm.epsilon = epsilon;
  return spell_out(build, norm, x->type()).front();
}

Value* decompose_groups(Builder& build, const Norm& norm) {
  Value* x = norm.x;
  if (x->shape()[1] == norm.groups && x->rank() > 2) {
    const auto given = [&](Value* value, double otherwise) {
      return value != nullptr ? value : build.filled(x->type(), norm.groups, otherwise);
    };
    return normalize_channels(build, {x, given(norm.scale, 1), given(norm.bias, 0)}, norm.epsilon);
  }
  Value* y = build.reshape(normalize_groups(build, x, norm.groups, norm.epsilon), x->shape());
  const Shape column = joined({x->shape()[1]}, Shape(x->rank() - 2, 1));
  if (norm.scale != nullptr) y = build.op("Mul", {y, build.reshape_weight(norm.scale, column)});
  return norm.bias != nullptr ? build.op("Add", {y, build.reshape_weight(norm.bias, column)}) : y;
}

Values decompose_norm(const Node& node, Builder& build) {
  const Norm norm = Norm::of(&node).value();
  if (norm.groups > 0) return {decompose_groups(build, norm)};

  // Runtimes fuse a norm of the last axes, whose parameters have just those.
  const auto first = static_cast<int>(norm.axes.front());
  const Shape row = dims_between(norm.x->shape(), first, norm.x->rank());
  const auto width = product(row).constant();
  const auto suits = [&](const Value* value) {
    return value == nullptr || product(value->shape()) == product(row);
  };
  if (norm.axes != axes_between(first, norm.x->rank()) || !width || !suits(norm.scale) || !suits(norm.bias) ||
      (norm.centred ? build.opset() < kOpsetOfLayerNorm
                    : build.opset() < kOpsetOfRmsNorm || norm.bias != nullptr))
    return {spell_out(build, norm, norm.x->type()).front()};
  Values inputs = {norm.x,
                   build.reshape_weight(
                       norm.scale != nullptr ? norm.scale : build.filled(norm.x->type(), *width, 1), row)};
  if (norm.bias != nullptr) inputs.push_back(build.reshape_weight(norm.bias, row));
  return {build.op(norm.centred ? "LayerNormalization" : "RMSNormalization", inputs,
                   {{"axis", int64_t{first - norm.x->rank()}}, {"epsilon", norm.epsilon}})};
}

Magnitude of_norm_form(const Estimate& estimate) {
  const Norm norm = Norm::of(&estimate.node).value();
  double count = 1;
  for (const int64_t axis : norm.groups > 0 ? axes_between(1, norm.x->rank()) : norm.axes)
    count *= estimate.count(norm.x->shape()[axis]);
  Magnitude result = normalized(count / static_cast<double>(std::max<int64_t>(norm.groups, 1)));
  if (norm.scale != nullptr) result = result * estimate[1];
  return norm.bias != nullptr ? result + estimate[2] : result;
}

}  // namespace

std::optional<Norm> Norm::of(const Node* node) {
  if (!is_form(node, "Norm")) return std::nullopt;
  return Norm{node->inputs[0],
              node->input(1),
              node->input(2),
              node->get<Integers>("axes"),
              node->get<int64_t>("groups"),
              node->get<float>("epsilon"),
              node->get<int64_t>("centred") != 0};
}

Value* Norm::emit(Builder& build) const {
  Attributes attributes = {{"epsilon", epsilon}, {"centred", int64_t{centred}}};
  groups > 0 ? attributes["groups"] = groups : attributes["axes"] = axes;
  return emit_form(build, "Norm", {x, scale, bias}, attributes, x->shape());
}

Scalar Norm::element(Evaluation& at) const {
  const auto first = static_cast<int>(axes.front());
  const auto count = product(dims_between(x->shape(), first, x->rank())).constant();
  if (!count || axes != axes_between(first, x->rank())) throw NotExpressible();
  const auto mean_of = [&](const std::function<Scalar(const Shape&)>& value) {
    return at.apply(Op::kDivide,
                    {at.reduce(Op::kRowSum, at.index, first, value), at.real(static_cast<double>(*count))});
  };
  const Scalar mean =
      centred ? mean_of([&](const Shape& index) { return at.read(0, index); }) : program::kNone;
  const auto deviation = [&](const Shape& index) {
    return centred ? at.apply(Op::kSubtract, {at.read(0, index), mean}) : at.read(0, index);
  };
  const Scalar variance = mean_of([&](const Shape& index) {
    return at.apply(Op::kMultiply, {deviation(index), deviation(index)});
  });
  const Scalar root = at.apply(Op::kSqrt, {at.apply(Op::kAdd, {variance, at.real(epsilon)})});
  Scalar y = at.apply(Op::kMultiply, {deviation(at.index), at.apply(Op::kDivide, {at.real(1), root})});
  if (scale != nullptr) y = at.apply(Op::kMultiply, {y, at.operand(1)});
  return bias != nullptr ? at.apply(Op::kAdd, {y, at.operand(2)}) : y;
}

Values spell_out(Builder& build, const Norm& norm, DataType result) {
  Value* x = widened(build, norm.x);
  Value* mean = norm.centred ? build.reduce("ReduceMean", x, norm.axes, true) : nullptr;
  if (norm.centred) x = build.op("Sub", {x, mean});
  Value* variance = build.reduce("ReduceMean", build.op("Mul", {x, x}), norm.axes, true);
  Value* deviation = build.op("Sqrt", {build.op("Add", {variance, build.real(x->type(), norm.epsilon)})});
  Value* y = build.cast(build.op("Div", {x, deviation}), result);
  if (norm.scale != nullptr) y = build.op("Mul", {y, norm.scale});
  return {norm.bias != nullptr ? build.op("Add", {y, norm.bias}) : y, mean, deviation};
}

Value* normalize_groups(Builder& build, Value* x, int64_t groups, float epsilon) {
  const Shape& shape = x->shape();
  // Only a formula can give the view of an empty tensor.
  Value* view = build.domain().ranges().lower(product(shape)) > 0 ||
                        !build.domain().depends_only_on_inputs(product(shape))
                    ? build.reshape_by(x, {0, groups, -1})
                    : build.reshape(x, {shape[0], groups,
                                        floor_div(product(dims_between(shape, 1, x->rank())), groups)});
  return normalize_channels(
      build, {view, build.filled(x->type(), groups, 1), build.filled(x->type(), groups, 0)}, epsilon);
}

Value* for_each_channel(Builder& build, Value* vector, int64_t channels) {
  const Expr count = product(vector->shape());
  if (count == channels) return build.reshape_weight(vector, {channels});
  return build.reshape(
      build.expand(build.reshape_weight(vector, {count, 1}), {count, floor_div(channels, count)}),
      {channels});
}

void register_norm_form(Registry& registry) {
  registry.add({"Norm(3) axes centred epsilon groups"},
               {.infer = infer_same_shape, .decompose = decompose_norm, .magnitude = of_norm_form},
               kFormDomain);
}

}  // namespace onnxfit
