#include "ops/signature.h"

#include <algorithm>

namespace onnxfit {

Factor map_factor(std::vector<int> inputs, std::vector<int> outputs) {
  return {Factor::Kind::kMap, std::move(inputs), std::move(outputs)};
}

Factor positional_factor(std::vector<int> inputs, std::vector<int> outputs, Window window) {
  return {Factor::Kind::kMap, std::move(inputs), std::move(outputs), window, true};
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

Signature normalizing_factors(const Node& node, int begin, int end, bool folds) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  const bool alone = std::ranges::count(node.outputs, nullptr) + 1 == std::ssize(node.outputs);
  for (int axis = begin; axis < end; ++axis) factors[axis].kind = Factor::Kind::kNormalize;
  if (!folds || !alone) factors.erase(factors.begin() + begin, factors.begin() + end);
  return factors;
}

Signature batch_factor(const Node& node, Domain& /*domain*/) { return aligned_factors(node, 0, 1); }

}  // namespace onnxfit
