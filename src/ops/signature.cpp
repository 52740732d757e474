#include "ops/signature.h"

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

Signature batch_factor(const Node& node, Domain& /*domain*/) { return aligned_factors(node, 0, 1); }

}  // namespace onnxfit
