#include "log/suspects.h"

#include <algorithm>

#include "log/scanner.h"

namespace onnxfit {
namespace {

// The node whose name, or whose result's, is the longest that starts the text and ends at a separator.
const Node* fused_into(const std::string& text, const Graph& graph) {
  const Node* best = nullptr;
  size_t longest = 0;
  for (const Node* node : graph.nodes) {
    for (const std::string& name :
         {squeeze(node->name), node->output() != nullptr ? squeeze(node->output()->name) : ""}) {
      if (name.size() <= longest || name.size() >= text.size() || !text.starts_with(name)) continue;
      // A number after the separator makes the name of another node.
      const std::string_view rest = std::string_view(text).substr(name.size());
      if (rest.size() < 2 || (rest[0] != '_' && rest[0] != '/') || (rest[1] >= '0' && rest[1] <= '9'))
        continue;
      best = node;
      longest = name.size();
    }
  }
  return best;
}

}  // namespace

std::vector<const Node*> failed_nodes(const Log& log, const Graph& graph) {
  const std::unordered_set<std::string> named(log.nodes.begin(), log.nodes.end());
  const auto is_named = [&](const Value* value) {
    return value != nullptr && named.contains(squeeze(value->name));
  };
  const auto is_named_weight = [&](const Value* value) { return is_named(value) && value->initializer; };
  std::vector<const Node*> nodes;
  std::ranges::copy_if(graph.nodes, std::back_inserter(nodes), [&](const Node* node) {
    return (!node->name.empty() && named.contains(squeeze(node->name))) ||
           std::ranges::any_of(node->outputs, is_named) || std::ranges::any_of(node->inputs, is_named_weight);
  });
  if (!nodes.empty() || log.nodes.size() != 1) return nodes;
  const Node* fused = fused_into(log.nodes.front(), graph);
  return fused != nullptr ? std::vector{fused} : nodes;
}

std::vector<const Value*> values_around(const std::vector<const Node*>& failed, const Graph& graph) {
  if (failed.empty()) return {};
  std::vector<const Value*> values;
  const auto end = std::ranges::find(graph.nodes, failed.back()) + 1;
  for (auto node = std::ranges::find(graph.nodes, failed.front()); node != end; ++node) {
    std::ranges::copy_if((*node)->outputs, std::back_inserter(values),
                         [](const Value* value) { return value != nullptr; });
    std::ranges::copy(values_read(**node), std::back_inserter(values));
  }
  return values;
}

size_t named_at_end(std::string_view text, const std::string& tensor, const std::string& node) {
  for (const std::string_view suffix : {":", "_output"}) {
    if (text.ends_with(suffix)) text.remove_suffix(suffix.size());
  }
  size_t longest = 0;
  for (const std::string& name : {squeeze(tensor), squeeze(node)}) {
    if (text.ends_with(name)) longest = std::max(longest, name.size());
  }
  return longest;
}

}  // namespace onnxfit
