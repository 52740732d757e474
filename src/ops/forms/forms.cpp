#include "ops/forms/forms.h"

namespace onnxfit {

Value* emit_form(Builder& build, const std::string& name, Values inputs, Attributes attributes, Shape shape) {
  while (inputs.back() == nullptr) inputs.pop_back();
  Value* result = build.multiple(name, std::move(inputs), std::move(attributes), 1, kFormDomain)[0];
  result->fact.shape = std::move(shape);
  return result;
}

bool is_form(const Node* node, std::string_view name) {
  return node != nullptr && node->domain == kFormDomain && node->op == name;
}

void register_forms(Registry& registry) {
  for (const auto form : {register_attention_form, register_gelu_form, register_mask_form, register_norm_form,
                          register_rotary_form, register_weld_form})
    form(registry);
}

}  // namespace onnxfit
