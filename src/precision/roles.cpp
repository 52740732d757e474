#include "precision/roles.h"

#include <algorithm>

namespace onnxfit {
namespace {

using Names = std::initializer_list<std::string_view>;

bool is_any(const Node& node, Names names) { return std::ranges::count(names, node.op) > 0; }

}  // namespace

Role role_of(const Node& node) {
  static const auto kRoles = [] {
    using enum Role;
    std::unordered_map<std::string_view, Role> roles;
    const auto add = [&](Role role, Names names) {
      for (const std::string_view name : names) roles[name] = role;
    };
    add(kMoves, {"Cast", "CastLike", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split",
                 "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"});
    add(kMeasures, {"Shape", "Size"});
    add(kWeighs, {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "FusedMatMul", "Gather",
                  "Gemm", "GRU", "LSTM", "MatMul", "RNN"});
    add(kSaturates, {"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign", "Tanh"});
    add(kNormalizes, {"BatchNormalization", "GroupNormalization", "InstanceNormalization",
                      "LayerNormalization", "Log", "LogSoftmax", "RMSNormalization"});
    add(kAverages, {"LpNormalization", "LRN", "MeanVarianceNormalization", "ReduceLogSum", "ReduceLogSumExp",
                    "ReduceMean"});
    add(kAccumulates, {"Cosh", "CumProd", "CumSum", "Det", "DFT", "Exp", "GlobalLpPool", "LpPool", "ReduceL1",
                       "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Sinh", "STFT", "Tan"});
    add(kQuantizes,
        {"DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear"});
    return roles;
  }();
  const auto found = kRoles.find(node.op);
  return found == kRoles.end() ? Role::kPlain : found->second;
}

bool needs_exact(const Node& node, size_t input) {
  if (is_any(node, {"GridSample", "MaxRoiPool", "RoiAlign"})) return input == 1;
  if (node.is("Resize")) return input > 0;
  if (node.is("Cast") || node.is("CastLike")) return is_integer(node.output()->type());
  return role_of(node) == Role::kQuantizes ||
         is_any(node, {"AffineGrid", "Ceil", "Cos", "Floor", "Mod", "NonMaxSuppression", "OneHot", "Range",
                       "Round", "Sin", "Tan"});
}

bool takes_logits(const Node& node, size_t input) {
  if (node.domain.empty()) return node.op == "Softmax" || (node.op == "Attention" && input == 3);
  return is_any(node, {"Attention", "MultiHeadAttention"}) && input == 5;
}

}  // namespace onnxfit
