#include "ops/roles.h"

namespace onnxfit {
namespace {

bool is_plain(const Node* node, std::string_view op, std::string_view domain = "") {
  return node != nullptr && node->op == op && node->domain == domain && !why_opaque(*node) &&
         shapes_known(*node);
}

}  // namespace

bool is_matrix_product(const Node* node) { return is_plain(node, "MatMul"); }

bool is_row_lookup(const Node* node) {
  return is_plain(node, "Gather") && node->get<int64_t>("axis") == 0 && node->inputs[0]->rank() == 2;
}

bool is_constant_pad(const Node* node) {
  return is_plain(node, "Pad") && node->get<std::string>("mode", "constant") == "constant";
}

bool is_concat(const Node* node) { return is_plain(node, "Concat"); }

bool is_relu(const Node* node) { return is_plain(node, "Relu"); }

bool is_tanh_gelu(const Node* node) {
  return (is_plain(node, "Gelu") && node->get<std::string>("approximate") == "tanh") ||
         (is_plain(node, "FastGelu", kMicrosoftDomain) && node->input(1) == nullptr);
}

bool is_ahead_of_standard(const Node& node) {
  constexpr int kOpsetOfLayerNorm = 17;
  return node.is("SimplifiedLayerNormalization") ||
         (node.is("LayerNormalization") && node.opset < kOpsetOfLayerNorm);
}

size_t typed_operand(const Node& node) { return node.is("Where") ? 1 : 0; }

}  // namespace onnxfit
