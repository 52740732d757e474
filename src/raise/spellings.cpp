#include "raise/spellings.h"

#include <algorithm>
#include <ranges>

namespace onnxfit {
namespace {

std::vector<const Node*> producers_of(const Node& node) {
  std::vector<const Node*> producers;
  for (const Value* output : node.outputs)
    producers.push_back(output != nullptr ? output->producer : nullptr);
  return producers;
}

}  // namespace

void Spellings::add(const Node* form, Node* last, bool is_one_operator) {
  entries_.push_back({form, last, producers_of(*last)});
  if (is_one_operator) operators_[form] = last;
}

void Spellings::note_homes(const Graph& graph) {
  for (const Node* node : graph.nodes) homes_.try_emplace(node, &graph);
  for (const Value* weight : graph.initializers) homes_.try_emplace(weight, &graph);
}

const Node* Spellings::operator_of(const Node* form) const {
  const auto found = operators_.find(form);
  return found != operators_.end() ? found->second : nullptr;
}

std::unordered_map<const Node*, std::vector<const Node*>> Spellings::replaced(const Model& model) const {
  std::unordered_set<const Node*> present = {nullptr};
  for (const Graph* graph : all_graphs(model.graph()))
    present.insert(graph->nodes.begin(), graph->nodes.end());
  std::unordered_map<const Node*, const Node*> lasts;
  for (const Entry& entry : entries_) lasts[entry.form] = entry.last;

  std::unordered_map<const Node*, std::vector<const Node*>> all;
  for (const Entry& entry : entries_) {
    if (!present.contains(entry.form)) continue;
    std::vector<const Node*>& nodes = all[entry.form] = {entry.last};
    std::unordered_set<const Node*> seen;
    for (size_t next = 0; next < nodes.size(); ++next) {
      // A form that a later one took in has a spelling of its own.
      if (const auto inner = lasts.find(nodes[next]); inner != lasts.end()) nodes.push_back(inner->second);
      for (const Value* input : values_read(*nodes[next])) {
        if (!present.contains(input->producer) && seen.insert(input->producer).second)
          nodes.push_back(input->producer);
      }
    }
  }
  return all;
}

void Spellings::restore(Model& model, const std::function<bool(const Node&, const Node&)>& unwanted) {
  if (entries_.empty()) return;
  for (const Entry& entry : entries_ | std::views::reverse) {
    const bool is_untouched =
        entry.form->output()->producer == entry.form && producers_of(*entry.last) == entry.producers;
    if (!is_untouched || (operators_.contains(entry.form) && unwanted(*entry.form, *entry.last))) continue;
    for (Value* output : entry.last->outputs) {
      if (output != nullptr) output->producer = entry.last;
    }
  }
  // Inner graphs first, since they may need values of outer ones again.
  const std::vector<Graph*> graphs = all_graphs(model.graph());
  for (Graph* graph : graphs | std::views::reverse) revive(*graph);
  remove_unused(model.graph());
  *this = {};
}

// Lists the present producer of each value, after whatever that needs and the graph has dropped.
void Spellings::revive(Graph& graph) const {
  const std::vector<Node*> nodes = std::exchange(graph.nodes, {});
  std::unordered_set<const void*> listed(graph.initializers.begin(), graph.initializers.end());
  const auto is_missing = [&](const void* one) {
    const auto home = homes_.find(one);
    return home != homes_.end() && home->second == &graph && !listed.contains(one);
  };
  for (const Node* node : nodes) {
    for (const Value* output : node->outputs) {
      if (output == nullptr || listed.contains(output->producer)) continue;
      for (std::vector<Node*> path = {output->producer}; !path.empty();) {
        Node* needed = nullptr;
        for (Value* input : values_read(*path.back())) {
          if (input->initializer && is_missing(input)) listed.insert(graph.initializers.emplace_back(input));
          if (needed == nullptr && is_missing(input->producer)) needed = input->producer;
        }
        if (needed != nullptr) {
          path.push_back(needed);
        } else {
          listed.insert(graph.nodes.emplace_back(path.back()));
          path.pop_back();
        }
      }
    }
  }
}

}  // namespace onnxfit
