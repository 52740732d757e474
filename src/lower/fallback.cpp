#include "lower/fallback.h"

#include <algorithm>
#include <limits>

#include "analysis/inference.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// AttributeProto's numbers for these types.
constexpr int kFloatAttribute = 1;
constexpr int kIntegerAttribute = 2;
constexpr int kIntegersAttribute = 7;

// The body serves every shape and type, so it is built from the operands' sizes at run time.
class Body {
 public:
  Body(Model& model, Graph& graph) : graph_(graph), build_(model, domain_, graph) {
    build_.set_prefix("attention");
  }

  void emit(const Node& node, int64_t tiles) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      graph_.inputs.push_back(build_.model().new_value("attention/operand"));
    Value* scale =
        typed(build_.op("Constant", {}, {{"value_float", AttributeReference{"scale", kFloatAttribute}}}));
    Value* query = build_.op("Mul", {permuted(graph_.inputs[0], "q_perm"), scale});
    Value* key = build_.transpose(permuted(graph_.inputs[1], "k_perm"), {0, 1, 3, 2});
    Value* value = permuted(graph_.inputs[2], "v_perm");
    Value* hidden = typed(build_.real(DataType::kFloat, -std::numeric_limits<double>::infinity()));
    Value* zero = typed(build_.real(DataType::kFloat, 0));
    Value* causal =
        build_.op("Constant", {}, {{"value_int", AttributeReference{"causal", kIntegerAttribute}}});
    Value* keys = size(key, 3);
    Value* columns = build_.op("Mul", {range(build_.integer(0), keys), causal});
    Value* queries = size(query, 2);

    Values pieces;
    Value* begin = build_.integer(0);
    for (int64_t tile = 1; tile <= tiles; ++tile) {
      Value* end =
          build_.op("Div", {build_.op("Mul", {queries, build_.integer(tile)}), build_.integer(tiles)});
      Value* scores = build_.op("MatMul", {rows(query, begin, end), key});
      if (node.inputs.size() > 3) {
        Value* mask = mask_rows(graph_.inputs[3], begin, end);
        scores = node.inputs[3]->type() == DataType::kBool ? build_.op("Where", {mask, scores, hidden})
                                                           : build_.op("Add", {scores, mask});
      }
      scores = build_.op("Where", {build_.op("Greater", {columns, build_.unsqueeze(range(begin, end), {1})}),
                                   hidden, scores});
      Value* weights = build_.op("Softmax", {scores}, {{"axis", int64_t{3}}});
      if (node.inputs.size() > 3)
        weights = build_.op("Where", {build_.op("IsNaN", {weights}), zero, weights});
      pieces.push_back(build_.op("MatMul", {weights, value}));
      // The next tile waits for this one.
      begin =
          build_.op("Add", {end, build_.op("Mul", {build_.op("Size", {build_.corner_of(pieces.back(), 4)}),
                                                   build_.integer(0)})});
    }
    Value* shape = build_.op("Concat", {size(query, 0), size(query, 1), queries, size(value, 3)},
                             {{"axis", int64_t{0}}});
    Value* result = build_.op("Reshape", {build_.op("Concat", pieces, {{"axis", int64_t{2}}}), shape});
    graph_.outputs = {permuted(result, "y_perm")};
    remove_unused(graph_);
  }

 private:
  Value* typed(Value* value) {
    return build_.op("Cast", {value}, {{"to", AttributeReference{"type", kIntegerAttribute}}});
  }
  Value* permuted(Value* value, const char* name) {
    return build_.op("Transpose", {value}, {{"perm", AttributeReference{name, kIntegersAttribute}}});
  }
  Value* size(Value* value, int axis) {
    return build_.op("Gather", {build_.op("Shape", {value}), build_.integer(axis)});
  }
  Value* rows(Value* value, Value* begin, Value* end) {
    return build_.op("Slice", {value, begin, end, build_.integer(2)});
  }
  Value* range(Value* begin, Value* end) {
    return build_.op("Range", {build_.squeeze(begin, {0}), build_.squeeze(end, {0}), build_.scalar(1)});
  }

  // A mask of one row serves every query.
  Value* mask_rows(Value* mask, Value* begin, Value* end) {
    Value* all = size(mask, 2);
    Value* count = build_.op("Min", {build_.op("Sub", {end, begin}), all});
    Value* first = build_.op("Min", {begin, build_.op("Sub", {all, count})});
    return rows(mask, first, build_.op("Add", {first, count}));
  }

  Graph& graph_;
  Domain domain_;
  Builder build_;
};

}  // namespace

void add_attention_fallbacks(Model& model, const Domain& domain, int64_t max_elements) {
  std::map<std::string, std::pair<const Node*, int64_t>> needs;
  for (const Graph* graph : reachable_graphs(model.graph())) {
    for (const Node* node : graph->nodes) {
      if (node->domain != kOnnxfitDomain || node->find<std::string>("program") != nullptr) continue;
      const Shape scores = own_attention_scores(*node);
      const int64_t row = std::max<int64_t>(domain.ranges().upper(scores[0] * scores[1] * scores[3]), 1);
      const int64_t tiles =
          ceil_div(domain.ranges().upper(scores[2]), std::max<int64_t>(max_elements / row, 1));
      needs[node->op] = {node, std::max({needs[node->op].second, tiles, int64_t{1}})};
    }
  }
  for (const auto& [name, need] : needs) {
    Graph* body = model.new_graph(name);
    Body(model, *body).emit(*need.first, need.second);
    Function& function = model.functions.emplace_back(Function{kOnnxfitDomain, name, {}, body});
    for (const auto& attribute : need.first->attributes) function.attributes.push_back(attribute.first);
  }
}

}  // namespace onnxfit
