#include "ops/signature.h"

#include <algorithm>

#include "ops/infer.h"

namespace onnxfit {

Factor map_factor(std::vector<int> inputs, std::vector<int> outputs) {
  return {Factor::Kind::kMap, std::move(inputs), std::move(outputs)};
}

Factor positional_factor(std::vector<int> inputs, std::vector<int> outputs, Window window) {
  return {Factor::Kind::kMap, std::move(inputs), std::move(outputs), window, true};
}

Factor carrying_factor(std::vector<int> inputs, int output) {
  Factor factor = positional_factor(std::move(inputs), {output});
  factor.carries = true;
  return factor;
}

Factor reduce_factor(std::vector<int> inputs, bool positional) {
  return {Factor::Kind::kReduce, std::move(inputs), {}, {}, positional};
}

Signature aligned_factors(const Node& node, int begin, int end) {
  Signature factors;
  for (int axis = begin; axis < end; ++axis) {
    factors.push_back(map_factor({axis}, std::vector<int>(node.outputs.size(), axis)));
  }
  return factors;
}

Signature broadcast_factors(const Node& node, const std::vector<size_t>& operands, Domain& domain) {
  Signature factors;
  for (Factor& factor : aligned_factors(node, 0, node.output()->rank())) {
    factor.inputs.assign(operands.empty() ? 0 : operands.back() + 1, kNoAxis);
    const auto is_decided = [&](size_t i) {
      if (node.input(i) == nullptr) return true;
      const auto own =
          broadcast_axis(node.inputs[i]->shape(), node.output()->shape(), factor.output(), domain);
      factor.inputs[i] = own.value_or(kNoAxis);
      return own.has_value();
    };
    if (std::ranges::all_of(operands, is_decided)) factors.push_back(std::move(factor));
  }
  return factors;
}

Signature normalizing_factors(const Node& node, int begin, int end, bool folds) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  const bool alone = std::ranges::count(node.outputs, nullptr) + 1 == std::ssize(node.outputs);
  for (int axis = begin; axis < end; ++axis) factors[axis].kind = Factor::Kind::kNormalize;
  if (!folds || !alone) factors.erase(factors.begin() + begin, factors.begin() + end);
  return factors;
}

Signature batch_factor(const Node& node, Domain& /*domain*/) { return aligned_factors(node, 0, 1); }

}  // namespace onnxfit
