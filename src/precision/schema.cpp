#include "precision/schema.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>

namespace onnxfit {
namespace {

// ONNX Runtime's operators that take float16 wherever they take float32.
bool is_runtime_operator_for(const Node& node, DataType type) {
  static const std::set<std::string> kOps = {
      "Attention",   "BiasAdd", "BiasGelu",           "BiasSplitGelu", "FastGelu",
      "FusedMatMul", "Gelu",    "MultiHeadAttention", "QuickGelu",     "SkipLayerNormalization"};
  return node.domain == "com.microsoft" && type == DataType::kFloat16 && kOps.contains(node.op);
}

bool allows(const Node& node, bool output, size_t index, DataType type) {
  if (!node.domain.empty()) return is_runtime_operator_for(node, type);
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset);
  if (schema == nullptr) return false;
  const auto& formals = output ? schema->outputs() : schema->inputs();
  if (formals.empty()) return false;
  const std::string name = "tensor(" + to_string(type) + ")";
  return std::ranges::any_of(formals[std::min(index, formals.size() - 1)].GetTypes(),
                             [&](const std::string* allowed) { return *allowed == name; });
}

}  // namespace

bool takes_type(const Node& node, size_t input, DataType type) { return allows(node, false, input, type); }
bool gives_type(const Node& node, size_t output, DataType type) { return allows(node, true, output, type); }

}  // namespace onnxfit
