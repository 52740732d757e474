// Operators from outside neural inference: classical models, whose rows are independent, optimisers and
// optionals.
#include <algorithm>
#include <numeric>

#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr const char* kDomain = "ai.onnx.ml";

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

// The length of whichever of these lists the node has.
int64_t count_of(const Node& node, std::initializer_list<const char*> names) {
  size_t count = 0;
  for (const char* name : names) {
    if (const auto* list = node.find<Integers>(name)) count += list->size();
    if (const auto* list = node.find<std::vector<float>>(name)) count += list->size();
    if (const auto* list = node.find<std::vector<std::string>>(name)) count += list->size();
  }
  return static_cast<int64_t>(count);
}

int64_t classes_of(const Node& node) {
  return count_of(node, {"classlabels_int64s", "classlabels_ints", "classlabels_strings"});
}

// A vector is one row.
Expr rows_of(const Infer& infer) {
  if (infer.rank(0) > 2) throw NotKnown();
  return infer.rank(0) == 2 ? infer.shape(0)[0] : 1;
}

Signature row_factors(const Node& node, Domain& /*domain*/) {
  return aligned_factors(node, 0, node.inputs[0]->rank() > 1 ? 1 : 0);
}

Signature element_factors(const Node& node, Domain& /*domain*/) {
  return aligned_factors(node, 0, node.inputs[0]->rank());
}

void infer_as_float(Infer& infer) {
  infer.set_type(DataType::kFloat);
  infer_same_shape(infer);
}

void infer_category_mapper(Infer& infer) {
  if (infer.fact(0).type == DataType::kUndefined) return;
  infer.set_type(infer.fact(0).type == DataType::kString ? DataType::kInt64 : DataType::kString);
  infer_same_shape(infer);
}

void infer_one_hot_encoder(Infer& infer) {
  infer.set_type(DataType::kFloat);
  infer.set(joined(infer.shape(0), {count_of(infer.node, {"cats_int64s", "cats_strings"})}));
}

void infer_feature_extractor(Infer& infer) {
  Shape shape = infer.shape(0, 1);
  shape.back() = product(infer.shape(1));
  infer.set(shape.size() == 1 ? Shape{1, shape[0]} : shape);
}

Signature feature_extractor_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.inputs[0]->rank() - 1);
  if (node.inputs[1]->rank() == 1) factors.push_back(map_factor({kNoAxis, 0}, {node.output()->rank() - 1}));
  return factors;
}

void infer_feature_vectorizer(Infer& infer) {
  infer.set_type(DataType::kFloat);
  const auto widths = infer.node.get<Integers>("inputdimensions");
  infer.set({rows_of(infer), std::accumulate(widths.begin(), widths.end(), Expr(0))});
}

Signature feature_vectorizer_factors(const Node& node, Domain& /*domain*/) {
  const auto has_the_rows = [&](const Value* input) {
    return input != nullptr && input->rank() == 2 && input->shape()[0] == node.output()->shape()[0];
  };
  if (!std::ranges::all_of(node.inputs, has_the_rows)) return {};
  return {map_factor(std::vector<int>(node.inputs.size(), 0), {0})};
}

void infer_regressor(Infer& infer) {
  const Node& node = infer.node;
  if (node.op != "TreeEnsemble") infer.set_type(DataType::kFloat);
  infer.set({rows_of(infer), node.get<int64_t>("n_targets", node.get<int64_t>("targets", 1))});
}

// Without probabilities, support vectors give a score for each pair of classes.
Expr scores_of_row(const Node& node) {
  const int64_t classes = classes_of(node);
  if (node.op == "LinearClassifier") {
    const int64_t lines = count_of(node, {"intercepts"});
    if (lines == 0) throw NotKnown();
    return lines == 1 && classes == 2 ? 2 : lines;
  }
  if (count_of(node, {"vectors_per_class"}) == 0 || count_of(node, {"prob_a"}) > 0) return classes;
  return classes > 2 ? floor_div(Expr(classes) * (classes - 1), 2) : 2;
}

void infer_classifier(Infer& infer) {
  infer.set_type(count_of(infer.node, {"classlabels_strings"}) > 0 ? DataType::kString : DataType::kInt64);
  infer.set_type(DataType::kFloat, 1);
  infer.set({rows_of(infer)});
  infer.set({rows_of(infer), scores_of_row(infer.node)}, 1);
}

// Each row's kernel with every support vector, and its votes and probabilities for the pairs of classes.
std::vector<Workspace> support_workspace(const Node& node) {
  const auto per_class = node.get<Integers>("vectors_per_class");
  const Expr vectors =
      std::accumulate(per_class.begin(), per_class.end(), Expr(node.get<int64_t>("n_supports")));
  const Expr classes = classes_of(node);
  return {{Workspace::Kind::kTemporary,
           {DataType::kFloat, Shape{node.output()->shape()[0], vectors + 2 * classes * (classes + 1)}}}};
}

// A sequence of maps, whose entries are nodes of a tree.
void infer_zip_map(Infer& infer) {
  constexpr int64_t kWordsOfEntry = 24;
  infer.set_type(DataType::kUndefined);
  if (Value* maps = infer.node.output()) {
    maps->fact.pieces = std::make_shared<Pieces>(
        Pieces{DataType::kFloat, rows_of(infer), {classes_of(infer.node) + 1, kWordsOfEntry}});
  }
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
  registry.add({"Binarizer threshold"}, {infer_same_shape, element_factors}, kDomain);
  registry.add(
      {"LabelEncoder classes_strings default_float default_int64 default_string default_tensor keys_floats "
       "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor"},
      {infer_label_encoder, element_factors}, kDomain);
  registry.add({"CategoryMapper cats_int64s cats_strings default_int64 default_string"},
               {infer_category_mapper, element_factors}, kDomain);
  registry.add({"OneHotEncoder cats_int64s cats_strings zeros"}, {infer_one_hot_encoder, element_factors},
               kDomain);
  registry.add(
      {"Imputer imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
      {infer_same_shape, row_factors}, kDomain);
  registry.add({"Normalizer norm", "Scaler offset scale"}, {infer_as_float, row_factors}, kDomain);
  registry.add({"ArrayFeatureExtractor(2)"}, {infer_feature_extractor, feature_extractor_factors}, kDomain);
  registry.add({"FeatureVectorizer(N) inputdimensions"},
               {infer_feature_vectorizer, feature_vectorizer_factors}, kDomain);
  registry.add({"ZipMap classlabels_int64s classlabels_strings"}, {infer_zip_map}, kDomain);

  // Their weights are attributes, which each unrolled tile would repeat.
  const auto predictor = [](void (*infer)(Infer&),
                            std::vector<Workspace> (*workspace)(const Node&) = nullptr) {
    return Operator{
        .infer = infer, .signature = row_factors, .traits = Operator::kPrepared, .workspace = workspace};
  };
  const std::string trees =
      " base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "
      "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
      "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform";
  const std::string supports = " coefficients kernel_params kernel_type post_transform rho support_vectors";
  registry.add({"LinearRegressor coefficients intercepts post_transform targets",
                "TreeEnsemble aggregate_function leaf_targetids leaf_weights membership_values n_targets "
                "nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates "
                "nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids "
                "post_transform tree_roots",
                "TreeEnsembleRegressor aggregate_function n_targets target_ids target_nodeids target_treeids "
                "target_weights target_weights_as_tensor" +
                    trees},
               predictor(infer_regressor), kDomain);
  registry.add({"LinearClassifier(1->2) classlabels_ints classlabels_strings coefficients intercepts "
                "multi_class post_transform",
                "TreeEnsembleClassifier(1->2) class_ids class_nodeids class_treeids class_weights "
                "class_weights_as_tensor classlabels_int64s classlabels_strings" +
                    trees},
               predictor(infer_classifier), kDomain);
  registry.add({"SVMRegressor n_supports one_class" + supports},
               predictor(infer_regressor, support_workspace), kDomain);
  registry.add(
      {"SVMClassifier(1->2) classlabels_ints classlabels_strings prob_a prob_b vectors_per_class" + supports},
      predictor(infer_classifier, support_workspace), kDomain);
  registry.add({"OptionalHasElement"}, {infer_has_element});
}

}  // namespace onnxfit
