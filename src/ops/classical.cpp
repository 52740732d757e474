// Operators from outside neural inference: optimisers, encoders and optionals. They are sized, but never cut.
#include "ops/operator.h"

namespace onnxfit {
namespace {

// The operands are a rate, a step, the weights, their gradients, and `states` more lists like the weights.
template <size_t states>
void infer_optimizer(Infer& infer) {
  const size_t weights = infer.node.outputs.size() / (1 + states);
  for (size_t i = 0; i < infer.node.outputs.size(); ++i) {
    const size_t operand = 2 + (i < weights ? i : i + weights);
    infer.set_type(infer.fact(operand).type, i);
    infer.set(infer.shape(operand), i);
  }
}

void infer_label_encoder(Infer& infer) {
  const Node& node = infer.node;
  const auto* values = node.find<Tensor>("values_tensor");
  DataType type = values != nullptr ? values->type : DataType::kUndefined;
  if (node.attributes.contains("values_floats")) type = DataType::kFloat;
  if (node.attributes.contains("values_int64s")) type = DataType::kInt64;
  if (node.attributes.contains("values_strings")) type = DataType::kString;
  infer.set_type(type);
  if (type != DataType::kUndefined) infer.set(infer.shape(0));
}

void infer_has_element(Infer& infer) {
  infer.set_type(DataType::kBool);
  infer.set({});
}

}  // namespace

void register_classical(Registry& registry) {
  registry.add({"Adagrad(N->N) decay_factor epsilon norm_coefficient",
                "Momentum(N->N) alpha beta mode norm_coefficient"},
               {infer_optimizer<1>}, "ai.onnx.preview.training");
  registry.add({"Adam(N->N) alpha beta epsilon norm_coefficient norm_coefficient_post"}, {infer_optimizer<2>},
               "ai.onnx.preview.training");
  registry.add({"Binarizer threshold"}, {infer_same_shape}, "ai.onnx.ml");
  registry.add(
      {"LabelEncoder classes_strings default_float default_int64 default_string default_tensor keys_floats "
       "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor"},
      {infer_label_encoder}, "ai.onnx.ml");
  registry.add({"OptionalHasElement"}, {infer_has_element});
}

}  // namespace onnxfit
