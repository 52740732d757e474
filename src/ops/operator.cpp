#include "ops/operator.h"

#include <algorithm>

namespace onnxfit {

void Registry::add(std::initializer_list<const char*> names, const Operator& op, const char* domain) {
  for (const char* name : names) domains_[domain][name] = op;
}

const Operator* Registry::find(const Node& node) const {
  const auto domain = domains_.find(node.domain);
  if (domain == domains_.end()) return nullptr;
  const auto found = domain->second.find(node.op);
  return found == domain->second.end() ? nullptr : &found->second;
}

static const Registry& all_operators() {
  static const Registry kRegistry = [] {
    Registry registry;
    for (const auto family :
         {register_attention, register_classical, register_contractions, register_convolutions,
          register_elementwise, register_generators, register_indexing, register_layouts,
          register_normalizations, register_quantization, register_reductions, register_resampling,
          register_sequential, register_slicing}) {
      family(registry);
    }
    return registry;
  }();
  return kRegistry;
}

std::vector<OperatorName> registered_operators() {
  std::vector<OperatorName> names;
  for (const auto& [domain, operators] : all_operators().domains()) {
    for (const auto& [op, description] : operators) names.push_back({domain, op});
  }
  return names;
}

const Operator& operator_named(const OperatorName& name) {
  return all_operators().domains().at(name.domain).at(name.op);
}

const Operator& operator_of(const Node& node) {
  static const Operator kUnknown;
  const Operator* found = all_operators().find(node);
  return found != nullptr ? *found : kUnknown;
}

bool has_trait(const Node* node, Operator::Trait trait) {
  return node != nullptr && (operator_of(*node).traits & trait) != 0;
}

bool shapes_known(const Node& node) {
  const auto known = [](const Value* value) { return value == nullptr || value->fact.shape; };
  const auto derived = [&](const Value* value) {
    return known(value) && (value == nullptr || !value->fact.declared);
  };
  return node.output() != nullptr && std::ranges::all_of(node.inputs, known) &&
         std::ranges::all_of(node.outputs, derived);
}

Signature signature_of(const Node& node, Domain& domain) {
  const auto signature = operator_of(node).signature;
  return signature != nullptr && shapes_known(node) ? signature(node, domain) : Signature();
}

}  // namespace onnxfit
