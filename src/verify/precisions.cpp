#include "verify/precisions.h"

#include <algorithm>

#include "verify/inputs.h"

namespace onnxfit {
namespace {

int coarseness(DataType type) { return type == DataType::kBfloat16 ? 2 : type == DataType::kFloat16 ? 1 : 0; }

// The number of terms behind each statistic or sum of the node, where that can be large.
int64_t terms_summed(const Node& node, const Point& point) {
  const bool normalizes = node.is("InstanceNormalization") || node.is("GroupNormalization");
  const bool selects = node.op.ends_with("Max") || node.op.ends_with("Min");
  const bool reduces = (node.op.starts_with("Reduce") && !selects) || node.is("GlobalAveragePool");
  if (!normalizes && !reduces) return 1;
  const auto in = dims_at(*node.input(0), point);
  const auto out = dims_at(*node.output(), point);
  if (!in || !out) return 1;
  const int64_t results =
      normalizes ? in->at(0) * node.get<int64_t>("num_groups", in->at(1)) : element_count(*out);
  return element_count(*in) / std::max<int64_t>(results, 1);
}

// What the node itself rounds, in its subgraphs too.
Precision own_precision(const Node& node, const Point& point) {
  Precision precision{.longest_sum = node.output() != nullptr ? terms_summed(node, point) : 1};
  for (const Graph* body : node.subgraphs()) {
    for (const Node* inner : body->nodes) {
      precision = coarser(precision, own_precision(*inner, point));
      if (inner->output() != nullptr) precision = coarser(precision, {inner->output()->type()});
    }
  }
  return precision;
}

}  // namespace

Precision coarser(Precision a, Precision b) {
  return {coarseness(b.type) > coarseness(a.type) ? b.type : a.type, std::max(a.longest_sum, b.longest_sum)};
}

void Precisions::add(const Model& model, const Point& point) {
  std::unordered_map<const Value*, Precision> found;
  const auto behind = [&](const Value* value) { return coarser(found[value], {value->type()}); };
  for (const Node* node : model.graph().nodes) {
    // These read no element. Through them, tiles wait for one another and the guard reaches every output.
    if (node->is("Shape") || node->is("Size")) continue;
    Precision precision = own_precision(*node, point);
    for (const Value* operand : values_read(*node)) precision = coarser(precision, behind(operand));
    for (const Value* result : node->outputs) {
      if (result == nullptr) continue;
      found[result] = precision;
      by_name_[result->name] = coarser(of(result->name), behind(result));
    }
  }
  for (const Value* output : model.graph().outputs)
    by_name_[output->name] = coarser(of(output->name), behind(output));
}

Precision Precisions::of(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : Precision();
}

}  // namespace onnxfit
