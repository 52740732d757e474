#include "ir/graph.h"

#include <algorithm>

#include "support/error.h"

namespace onnxfit {
namespace {

template <typename G>
std::vector<G*> nested_graphs(G& graph) {
  std::vector<G*> graphs = {&graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const Node* node : graphs[i]->nodes) {
      for (Graph* subgraph : node->subgraphs()) graphs.push_back(subgraph);
    }
  }
  return graphs;
}

}  // namespace

const Shape& Value::shape() const {
  if (!fact.shape) throw InternalError("the shape of '{}' was needed but is unknown", name);
  return *fact.shape;
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const auto& [key, attribute] : attributes) {
    if (Graph* const* graph = std::get_if<Graph*>(&attribute)) graphs.push_back(*graph);
  }
  return graphs;
}

std::string Node::describe() const {
  return fmt::format("{} '{}'", op, name.empty() && output() != nullptr ? output()->name : name);
}

int Model::opset(std::string_view domain) const {
  const auto found = opsets.find(domain);
  return found == opsets.end() ? 0 : found->second;
}

Value* Model::new_value(const std::string& name) {
  Value& value = values_.emplace_back();
  value.name = name;
  while (!names_.insert(value.name).second) value.name = fmt::format("{}_{}", name, ++suffixes_[name]);
  return &value;
}

Node* Model::new_node(Node node) {
  Node& stored = nodes_.emplace_back(std::move(node));
  stored.opset = opset(stored.domain == kFormDomain ? "" : stored.domain);
  for (Value* output : stored.outputs) {
    if (output != nullptr) output->producer = &stored;
  }
  return &stored;
}

Graph* Model::new_graph(const std::string& name) {
  Graph& graph = graphs_.emplace_back();
  graph.name = name;
  return &graph;
}

Model::Snapshot Model::snapshot() const {
  Snapshot snapshot;
  snapshot.values_ = values_;
  snapshot.nodes_ = nodes_;
  snapshot.graphs_ = graphs_;
  snapshot.names_ = names_;
  snapshot.suffixes_ = suffixes_;
  snapshot.opsets_ = opsets;
  snapshot.functions_ = functions;
  return snapshot;
}

void Model::restore(const Snapshot& snapshot) {
  const auto in_place = [](const auto& from, auto& into) {
    into.resize(from.size());
    std::ranges::copy(from, into.begin());
  };
  in_place(snapshot.values_, values_);
  in_place(snapshot.nodes_, nodes_);
  in_place(snapshot.graphs_, graphs_);
  names_ = snapshot.names_;
  suffixes_ = snapshot.suffixes_;
  opsets = snapshot.opsets_;
  functions = snapshot.functions_;
}

std::vector<Graph*> all_graphs(Graph& graph) { return nested_graphs(graph); }
std::vector<const Graph*> all_graphs(const Graph& graph) { return nested_graphs(graph); }

bool is_constant_weight(const Value& value, const Model& model) {
  return value.initializer && std::ranges::count(model.graph().inputs, &value) == 0;
}

std::vector<Value*> values_read(const Node& node) {
  std::vector<Value*> read = node.inputs;
  for (const Graph* subgraph : node.subgraphs()) {
    std::unordered_set<const Value*> seen;
    const auto capture = [&](const std::vector<Value*>& values) {
      for (Value* value : values) {
        if (seen.insert(value).second) read.push_back(value);
      }
    };
    for (const Graph* graph : all_graphs(*subgraph)) {
      seen.insert(graph->inputs.begin(), graph->inputs.end());
      seen.insert(graph->initializers.begin(), graph->initializers.end());
      for (const Node* inner : graph->nodes) {
        capture(inner->inputs);
        seen.insert(inner->outputs.begin(), inner->outputs.end());
      }
      capture(graph->outputs);
    }
  }
  std::erase(read, nullptr);
  return read;
}

void redirect_reads(Node& node, const std::unordered_map<const Value*, Value*>& replacements) {
  const auto redirect = [&](std::vector<Value*>& values) {
    for (Value*& value : values) {
      if (const auto found = replacements.find(value); found != replacements.end()) value = found->second;
    }
  };
  redirect(node.inputs);
  for (Graph* subgraph : node.subgraphs()) {
    for (Node* inner : subgraph->nodes) redirect_reads(*inner, replacements);
    redirect(subgraph->outputs);
  }
}

Uses::Uses(const Graph& graph) : outputs_(graph.outputs.begin(), graph.outputs.end()) {
  for (Node* node : graph.nodes) {
    for (const Value* value : values_read(*node)) {
      std::vector<Node*>& readers = readers_[value];
      if (readers.empty() || readers.back() != node) readers.push_back(node);
    }
  }
}

const std::vector<Node*>& Uses::of(const Value* value) const {
  static const std::vector<Node*> kNone;
  const auto found = readers_.find(value);
  return found == readers_.end() ? kNone : found->second;
}

Node* Uses::only(const Value* value) const {
  return of(value).size() == 1 && !is_output(value) ? of(value).front() : nullptr;
}

void remove_unused(Graph& graph) {
  std::unordered_set<const Value*> needed(graph.outputs.begin(), graph.outputs.end());
  needed.insert(graph.inputs.begin(), graph.inputs.end());
  needed.insert(graph.pinned.begin(), graph.pinned.end());
  const auto has_pins = [](const Graph* inner) {
    return std::ranges::any_of(all_graphs(*inner), [](const Graph* one) { return !one->pinned.empty(); });
  };
  const auto is_needed = [&](const Value* value) { return needed.contains(value); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->outputs, is_needed) &&
        std::ranges::none_of((*node)->subgraphs(), has_pins)) {
      *node = nullptr;
      continue;
    }
    for (Graph* subgraph : (*node)->subgraphs()) remove_unused(*subgraph);
    for (const Value* value : values_read(**node)) needed.insert(value);
  }
  std::erase(graph.nodes, nullptr);
  std::erase_if(graph.initializers, std::not_fn(is_needed));
}

}  // namespace onnxfit
