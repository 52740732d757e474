// Several nodes that the planner must see as one. lower/welds.h makes these, and gives the nodes back.
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

Signature weld_factors(const Node& node, Domain& /*domain*/) {
  const auto table = node.get<Integers>("factors");
  const auto row = std::ssize(node.inputs) + 1;
  Signature factors;
  for (auto first = table.begin(); first != table.end(); first += row)
    factors.push_back(map_factor({first + 1, first + row}, {static_cast<int>(*first)}));
  return factors;
}

void infer_weld(Infer& infer) {
  infer.set_type(static_cast<DataType>(infer.node.get<int64_t>("type")));
  const auto dims = infer.node.get<Integers>("dims");
  Shape shape(dims.begin(), dims.end());
  for (const Factor& factor : weld_factors(infer.node, infer.domain)) {
    for (size_t i = 0; i < factor.inputs.size(); ++i) {
      if (factor.inputs[i] != kNoAxis) shape[factor.output()] = infer.shape(i).at(factor.inputs[i]);
    }
  }
  infer.set(shape);
}

}  // namespace

Value* Weld::emit(Builder& build) const {
  Integers table;
  for (const Factor& factor : factors) {
    table.push_back(factor.output());
    table.insert(table.end(), factor.inputs.begin(), factor.inputs.end());
  }
  Integers dims;
  for (const Expr size : result->shape()) dims.push_back(size.constant().value_or(0));
  return emit_form(build, "Weld", operands,
                   {{"dims", dims},
                    {"factors", table},
                    {"index", index},
                    {"type", static_cast<int64_t>(result->type())},
                    {"work", work}},
                   result->shape());
}

void register_weld_form(Registry& registry) {
  registry.add({"Weld(N) dims factors index type work"},
               {.infer = infer_weld,
                .signature = weld_factors,
                .work = [](const Node& node, Domain&) { return Expr(node.get<int64_t>("work")); },
                .workspace = copies_of_result<1>},
               kFormDomain);
}

}  // namespace onnxfit
