#include "tune/gated_gelu.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "analysis/memory.h"

namespace onnxfit {
namespace {

constexpr size_t kMaxFactors = 4;
// Constants of float16 are this close to what they stand for.
constexpr double kRounding = 1e-3;

bool is_made_by(const Value* value, std::string_view op) {
  return value->producer != nullptr && value->producer->is(op) && shapes_known(*value->producer);
}

// A product of values and a constant, however it is bracketed.
struct Product {
  Values factors;
  double constant = 1;

  bool is(size_t count, double times) const {
    return factors.size() == count && std::abs(constant / times - 1) < kRounding;
  }
};

Product product_of(Value* value) {
  Product product;
  Values pending = {value};
  for (size_t opened = 0; !pending.empty();) {
    Value* next = pending.back();
    pending.pop_back();
    const auto divisor =
        is_made_by(next, "Div") ? next->producer->inputs[1]->fact.constant_scalar() : std::nullopt;
    if (const auto constant = next->fact.constant_scalar()) {
      product.constant *= *constant;
    } else if ((divisor || is_made_by(next, "Mul")) && ++opened < kMaxFactors) {
      product.constant /= divisor.value_or(1);
      pending.push_back(next->producer->inputs[0]);
      if (!divisor) pending.push_back(next->producer->inputs[1]);
    } else {
      product.factors.push_back(next);
    }
  }
  return product;
}

// The x of 1 + erf(x / sqrt(2)), or null.
Value* normal_integral_of(const Value* value) {
  for (size_t side = 0; side < 2 && is_made_by(value, "Add"); ++side) {
    const Values& terms = value->producer->inputs;
    if (terms[side]->fact.constant_scalar() != 1.0 || !is_made_by(terms[1 - side], "Erf")) continue;
    const Product argument = product_of(terms[1 - side]->producer->inputs[0]);
    if (argument.is(1, 1 / std::numbers::sqrt2)) return argument.factors[0];
  }
  return nullptr;
}

// The value whose last axis this is the given half of, or null.
Value* whole_of(const Value* half, int64_t which, Domain& domain) {
  if (!is_made_by(half, "Split") && !is_made_by(half, "Slice")) return nullptr;
  const Node& node = *half->producer;
  Shape doubled = half->shape();
  doubled.back() = doubled.back() * 2;
  if (node.inputs[0]->shape() != doubled) return nullptr;
  if (node.is("Split"))
    return node.outputs.size() == 2 && node.outputs[which] == half ? node.inputs[0] : nullptr;
  const std::vector<Selection> ranges = operator_of(node).selections(node, domain);
  const bool is_half = ranges.size() == doubled.size() && ranges.back().start == half->shape().back() * which;
  return is_half ? node.inputs[0] : nullptr;
}

Value* match(Value* result, Domain& domain) {
  const Product product = product_of(result);
  for (const Value* factor : product.factors) {
    const bool is_gelu =
        is_made_by(factor, "Gelu") && factor->producer->get<std::string>("approximate") != "tanh";
    const Value* gate = is_gelu ? factor->producer->inputs[0] : normal_integral_of(factor);
    if (gate == nullptr ||
        !(is_gelu ? product.is(2, 1) : product.is(3, 0.5) && std::ranges::count(product.factors, gate) == 1))
      continue;
    Value* whole = whole_of(gate, 1, domain);
    const auto is_first_half = [&](const Value* other) { return whole_of(other, 0, domain) == whole; };
    if (whole != nullptr && whole->rank() == result->rank() &&
        std::ranges::any_of(product.factors, is_first_half))
      return whole;
  }
  return nullptr;
}

Value* emit(Value* whole, const Shape& shape, Builder& build) {
  const Expr width = whole->shape().back();
  Values operands;
  for (size_t side = 0; side < 2 && is_made_by(whole, "Add"); ++side) {
    const Values& terms = whole->producer->inputs;
    if (terms[side]->shape() == whole->shape() && terms[1 - side]->shape() == Shape{width})
      operands = {terms[side], terms[1 - side]};
  }
  if (operands.empty()) operands = {whole, build.filled(whole->type(), width.constant().value_or(0), 0)};
  if (whole->rank() != 3)
    operands[0] = build.reshape(operands[0], {1, product(dims_between(shape, 0, whole->rank() - 1)), width});
  build.model().opsets.try_emplace(kMicrosoftDomain, 1);
  return build.reshape(build.multiple("BiasSplitGelu", operands, {}, 1, kMicrosoftDomain)[0], shape);
}

}  // namespace

std::vector<RewriteRecord> fuse_gated_gelus(Model& model, Domain& domain, Graph& graph,
                                            const Target& target) {
  std::vector<RewriteRecord> records;
  replace_nodes(model, domain, graph, [&](const Node& node, Builder& build) {
    Value* result = node.output();
    const bool applies =
        is_made_by(result, "Mul") && std::ranges::count(target.channels_last, result->type()) > 0;
    Value* whole = applies ? match(result, domain) : nullptr;
    if (whole == nullptr ||
        std::ranges::count(target.gated_gelu_widths, whole->shape().back().constant().value_or(-1)) == 0 ||
        elements_of(whole->fact, over_profile(domain)) > std::numeric_limits<int32_t>::max())
      return Values();
    records.push_back({.kind = "fusion",
                       .description = "fused a gated GELU into com.microsoft.BiasSplitGelu",
                       .numerics = Numerics::kReassociated});
    return Values{emit(whole, result->shape(), build)};
  });
  return records;
}

}  // namespace onnxfit
