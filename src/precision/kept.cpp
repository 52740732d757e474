#include "precision/kept.h"

#include "support/error.h"

namespace onnxfit {
namespace {

bool matches(std::string_view pattern, std::string_view text) {
  const size_t first = pattern.find('*');
  if (first == std::string_view::npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, first))) return false;
  text.remove_prefix(first);
  pattern.remove_prefix(first + 1);
  for (size_t star = pattern.find('*'); star != std::string_view::npos; star = pattern.find('*')) {
    const size_t found = text.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return text.ends_with(pattern);
}

}  // namespace

std::unordered_set<const Node*> kept_nodes(const Model& model, const Spellings& spellings,
                                           const PrecisionOptions& options) {
  std::unordered_set<const Node*> kept;
  if (options.keep_nodes.empty() && options.keep_ops.empty()) return kept;
  std::unordered_set<const std::string*> matched;
  const auto check = [&](const Node* node, const Node& named) {
    const auto test = [&](const std::string& pattern, const std::string& name) {
      if (!matches(pattern, name)) return;
      matched.insert(&pattern);
      kept.insert(node);
    };
    for (const std::string& pattern : options.keep_ops) test(pattern, named.op);
    for (const std::string& pattern : options.keep_nodes) {
      test(pattern, named.name);
      if (named.output() != nullptr) test(pattern, named.output()->name);
      for (const Value* input : named.inputs) {
        if (input != nullptr && input->initializer) test(pattern, input->name);
      }
    }
  };
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Node* node : graph->nodes) check(node, *node);
  }
  for (const auto& [form, nodes] : spellings.replaced(model)) {
    for (const Node* node : nodes) check(form, *node);
  }
  for (const auto* patterns : {&options.keep_nodes, &options.keep_ops}) {
    for (const std::string& pattern : *patterns) {
      if (!matched.contains(&pattern))
        throw InputError("nothing in the model matches '{}', which was to stay in float32", pattern);
    }
  }
  return kept;
}

}  // namespace onnxfit
