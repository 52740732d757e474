#include "precision/schema.h"

#include <onnx/defs/schema.h>

#include <algorithm>

#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// A form is spelled with operators that all take float16, and bfloat16 from these opsets.
bool has_kernels(const Node& form, DataType type) {
  const std::optional<Norm> norm = Norm::of(&form);
  return type == DataType::kFloat16 || form.opset >= (norm && norm->groups > 0 ? 22 : 16);
}

bool allows(const Node& node, bool output, size_t index, DataType type) {
  if (node.domain == kFormDomain) return has_kernels(node, type);
  if (!node.domain.empty()) return type == DataType::kFloat16 && has_trait(&node, Operator::kTakesFp16);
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
