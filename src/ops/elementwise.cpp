// Operators that compute each element of the result from the same element of their broadcast operands.
#include <cmath>
#include <numbers>

#include "ops/axes.h"
#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// The second operand of CastLike lends only its type.
size_t data_operands(const Node& node) { return node.op == "CastLike" ? 1 : node.inputs.size(); }

void infer_elementwise(Infer& infer) {
  const size_t count = data_operands(infer.node);
  Shape shape = infer.shape(0);
  bool known = infer.fact(0).contents.has_value();
  for (size_t i = 1; i < count; ++i) {
    if (!infer.has(i)) continue;
    shape = infer.broadcast(shape, infer.shape(i));
    known = known && infer.fact(i).contents;
  }
  infer.set_all(shape);
  const Evaluate evaluate = known && infer.node.output() != nullptr ? evaluator_of(infer.node.op) : nullptr;
  if (evaluate == nullptr) return;
  try {
    infer.set_contents(tabulate(shape, [&](const Integers& index) -> std::optional<Element> {
      Contents operands;
      for (size_t i = 0; i < count; ++i) {
        const std::optional<Element> operand = element_at(infer.fact(i), index);
        if (!operand) return std::nullopt;
        operands.push_back(*operand);
      }
      return evaluate(infer, operands);
    }));
  } catch (const OverflowError&) {
    // Arithmetic on data may wrap around. It is then no size, and its contents do not matter.
    return;
  }
}

void infer_predicate(Infer& infer) {
  infer.set_type(DataType::kBool);
  infer_elementwise(infer);
}

void infer_typed_by_second(Infer& infer) {
  infer.set_type(infer.fact(1).type);
  infer_elementwise(infer);
}

void infer_cast(Infer& infer) {
  infer.set_type(static_cast<DataType>(infer.node.get<int64_t>("to")));
  infer_elementwise(infer);
}

void infer_dropout(Infer& infer) {
  infer.set_type(DataType::kBool, 1);
  infer.set_all(infer.shape(0));
}

Signature elementwise_factors(const Node& node, Domain& domain) {
  const Shape& result = node.output()->shape();
  Signature factors;
  for (int axis = 0; axis < std::ssize(result); ++axis) {
    Factor factor = map_factor({}, std::vector<int>(node.outputs.size(), axis));
    for (size_t i = 0; i < data_operands(node); ++i) {
      const Value* input = node.inputs[i];
      const auto own = input == nullptr ? kNoAxis : broadcast_axis(input->shape(), result, axis, domain);
      if (own) factor.inputs.push_back(*own);
    }
    if (factor.inputs.size() == data_operands(node)) factors.push_back(std::move(factor));
  }
  return factors;
}

// In training it is random, and a tile that is computed twice would differ.
Signature dropout_factors(const Node& node, Domain& domain) {
  const bool inference = node.input(2) == nullptr || node.inputs[2]->fact.constant_scalar() == 0.0;
  return inference ? elementwise_factors(node, domain) : Signature();
}

Value* elementwise_channels_last(const Node& node, Builder& build, const MoveChannels& moved) {
  Values inputs = node.inputs;
  for (size_t i = 0; i < data_operands(node); ++i) {
    if (inputs[i] != nullptr && product(inputs[i]->shape()) != 1) inputs[i] = moved(inputs[i]);
  }
  return build.clone(node, inputs, {with_channels_last(node.output()->shape())})[0];
}

Values decompose_cast_like(const Node& node, Builder& build) {
  return {build.op("Cast", {node.inputs[0]}, {{"to", static_cast<int64_t>(node.output()->type())}})};
}

Value* gelu(Builder& build, Value* x, bool by_tanh) {
  const auto times = [&](Value* value, double factor) {
    return build.op("Mul", {value, build.real(x->type(), factor)});
  };
  Value* gate = nullptr;
  if (by_tanh) {
    Value* cubic = build.op("Mul", {build.op("Mul", {times(x, 0.044715), x}), x});
    gate = build.op("Tanh", {times(build.op("Add", {x, cubic}), std::sqrt(2 / std::numbers::pi))});
  } else {
    gate = build.op("Erf", {build.op("Div", {x, build.real(x->type(), std::numbers::sqrt2)})});
  }
  return build.op("Mul", {times(x, 0.5), build.op("Add", {gate, build.real(x->type(), 1)})});
}

Values decompose_gelu(const Node& node, Builder& build) {
  return {gelu(build, node.inputs[0], node.get<std::string>("approximate") == "tanh")};
}

Values decompose_mish(const Node& node, Builder& build) {
  return {build.op("Mul", {node.inputs[0], build.op("Tanh", {build.op("Softplus", {node.inputs[0]})})})};
}

Values decompose_swish(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  Value* scaled = build.op("Mul", {x, build.real(x->type(), node.get<float>("alpha", 1))});
  return {build.op("Mul", {x, build.op("Sigmoid", {scaled})})};
}

Values decompose_bias_split_gelu(const Node& node, Builder& build) {
  const auto width = node.inputs[0]->shape().back().constant();
  if (!width || node.input(1) == nullptr) return {};
  Value* sum = build.op("Add", node.inputs);
  const auto half = [&](int64_t start) { return build.slice(sum, sum->rank() - 1, start, *width / 2); };
  Value* gate = gelu(build, half(*width / 2), false);
  return {build.op("Mul", {half(0), gate})};
}

void infer_bias_split_gelu(Infer& infer) {
  Shape shape = infer.shape(0, 1);
  shape.back() = floor_div(shape.back(), 2);
  infer.set(shape);
}

Operator elementwise(void (*infer)(Infer&), Values (*decompose)(const Node&, Builder&) = nullptr) {
  return {.infer = infer,
          .signature = elementwise_factors,
          .traits = Operator::kElementwise,
          .decompose = decompose,
          .channels_last = elementwise_channels_last};
}

}  // namespace

void register_elementwise(Registry& registry) {
  registry.add({"Abs",          "Acos",       "Acosh",
                "Add",          "And",        "Asin",
                "Asinh",        "Atan",       "Atanh",
                "BitShift",     "BitwiseAnd", "BitwiseNot",
                "BitwiseOr",    "BitwiseXor", "Ceil",
                "Celu",         "Clip",       "Cos",
                "Cosh",         "Div",        "Elu",
                "Erf",          "Exp",        "Floor",
                "HardSigmoid",  "HardSwish",  "Identity",
                "LeakyRelu",    "Log",        "Max",
                "Mean",         "Min",        "Mod",
                "Mul",          "Neg",        "Not",
                "Or",           "PRelu",      "Pow",
                "Reciprocal",   "Relu",       "Round",
                "Selu",         "Shrink",     "Sigmoid",
                "Sign",         "Sin",        "Sinh",
                "Softplus",     "Softsign",   "Sqrt",
                "StringConcat", "Sub",        "Sum",
                "Tan",          "Tanh",       "ThresholdedRelu",
                "Xor"},
               elementwise(infer_elementwise));
  registry.add(
      {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "RegexFullMatch"},
      elementwise(infer_predicate));
  registry.add({"Where"}, elementwise(infer_typed_by_second));
  registry.add({"BitCast", "Cast"}, elementwise(infer_cast));
  registry.add({"CastLike"}, elementwise(infer_typed_by_second, decompose_cast_like));
  registry.add({"Gelu"}, elementwise(infer_elementwise, decompose_gelu));
  registry.add({"Mish"}, elementwise(infer_elementwise, decompose_mish));
  registry.add({"Swish"}, elementwise(infer_elementwise, decompose_swish));
  registry.add({"Dropout"}, {.infer = infer_dropout, .signature = dropout_factors});

  registry.add({"BiasAdd", "BiasGelu", "FastGelu", "Gelu", "QuickGelu"},
               {.infer = infer_same_shape,
                .signature =
                    [](const Node& node, Domain& domain) {
                      Signature factors = elementwise_factors(node, domain);
                      // BiasAdd takes only a few widths.
                      const int last = node.output()->rank() - 1;
                      std::erase_if(factors, [&](const Factor& factor) { return factor.output() == last; });
                      return factors;
                    }},
               kMicrosoftDomain);
  registry.add({"BiasSplitGelu"},
               {.infer = infer_bias_split_gelu,
                .signature = leading_factors<1>,
                .traits = Operator::kOnlyCuda,
                .decompose = decompose_bias_split_gelu},
               kMicrosoftDomain);
}

}  // namespace onnxfit
