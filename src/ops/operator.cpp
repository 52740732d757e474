#include "ops/operator.h"

#include <algorithm>

#include "support/error.h"

namespace onnxfit {

namespace {

const Registry& registry() {
  static const Registry kRegistry = [] {
    Registry all;
    for (const auto family : {register_activations,
                              register_attention,
                              register_classical,
                              register_contractions,
                              register_control_flow,
                              register_convolutions,
                              register_elementwise,
                              register_forms,
                              register_fused,
                              register_generators,
                              register_indexing,
                              register_layouts,
                              register_normalizations,
                              register_quantization,
                              register_reductions,
                              register_resampling,
                              register_rotary,
                              register_sequences,
                              register_sequential,
                              register_slicing,
                              register_softmax,
                              register_experts,
                              register_grouped_attention,
                              register_multi_head_attention,
                              register_packed_weights,
                              register_quantized_kernels,
                              register_recurrent}) {
      family(all);
    }
    return all;
  }();
  return kRegistry;
}

const Registry::Entry& entry_named(const OperatorName& name) {
  const Registry::Entry* entry = registry().find(name.domain, name.op);
  if (entry == nullptr) throw InternalError("there is no operator '{}' in '{}'", name.op, name.domain);
  return *entry;
}

}  // namespace

void Registry::add(std::initializer_list<std::string> texts, const Operator& op, const char* domain) {
  for (const std::string& text : texts) {
    const Coverage coverage(text);
    if (!domains_[domain].emplace(coverage.op, Entry{coverage, op}).second)
      throw InternalError("{} is registered twice", coverage.op);
  }
}

const Registry::Entry* Registry::find(std::string_view domain, std::string_view op) const {
  const auto operators = domains_.find(domain);
  if (operators == domains_.end()) return nullptr;
  // Fused nodes are one operator under many numbers.
  if (domain == kOnnxfitDomain) op = op.substr(0, op.find_first_of("0123456789"));
  const auto found = operators->second.find(op);
  return found == operators->second.end() ? nullptr : &found->second;
}

std::vector<OperatorName> Registry::names() const {
  std::vector<OperatorName> all;
  for (const auto& [domain, operators] : domains_) {
    for (const auto& one : operators) all.push_back({domain, one.first});
  }
  return all;
}

const Operator& operator_of(const Node& node) {
  static const Operator kOpaque;
  const Registry::Entry* entry = registry().find(node.domain, node.op);
  return entry != nullptr && !entry->coverage.gap(node) ? entry->op : kOpaque;
}

std::optional<std::string> why_opaque(const Node& node) {
  const Registry::Entry* entry = registry().find(node.domain, node.op);
  return entry != nullptr ? entry->coverage.gap(node) : "is an unknown operator";
}

std::vector<OperatorName> registered_operators() { return registry().names(); }
const Operator& operator_named(const OperatorName& name) { return entry_named(name).op; }
const Coverage& coverage_of(const OperatorName& name) { return entry_named(name).coverage; }

bool has_trait(const Node* node, unsigned traits) {
  return node != nullptr && (operator_of(*node).traits & traits) != 0;
}

Operator::Arithmetic arithmetic_of(const Node* node) {
  return node != nullptr ? operator_of(*node).arithmetic : Operator::Arithmetic::kOther;
}

bool shapes_known(const Node& node) {
  const auto known = [](const Value* value) { return value == nullptr || value->fact.shape; };
  const auto derived = [&](const Value* value) {
    return known(value) && (value == nullptr || !value->fact.declared);
  };
  return node.output() != nullptr && std::ranges::all_of(node.inputs, known) &&
         std::ranges::all_of(node.outputs, derived);
}

std::vector<Workspace> workspace_of(const Node& node) {
  const auto workspace = operator_of(node).workspace;
  return workspace != nullptr && shapes_known(node) ? workspace(node) : std::vector<Workspace>();
}

Value scores_of(const Node& node) {
  Value scores{.name = node.output()->name + " (scores)", .producer = node.output()->producer};
  for (const Workspace& workspace : workspace_of(node)) {
    if (workspace.is_scores()) scores.fact = workspace.fact;
  }
  return scores;
}

Signature signature_of(const Node& node, Domain& domain) {
  const auto signature = operator_of(node).signature;
  return signature != nullptr && shapes_known(node) ? signature(node, domain) : Signature();
}

}  // namespace onnxfit
