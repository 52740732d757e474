// The in-memory model.
//
// Nodes point at values, so names matter only in files. Every `other_fields` holds, serialised, the fields
// of the matching protobuf message that we do not model, known to ONNX or not; they are written back as read.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "ir/fact.h"
#include "ir/tensor.h"

namespace onnxfit {

struct Graph;
struct Node;

// A value's type as the file states it. Only that of a model's input can be trusted.
struct Declaration {
  struct Dim {
    int64_t size = -1;  // negative when dynamic
    std::string name;
  };
  DataType type = DataType::kUndefined;  // undefined for anything but a tensor
  std::optional<std::vector<Dim>> dims = std::nullopt;
  std::string serialized = {};  // the ValueInfoProto as read, or empty; what is not modelled is kept from it
};

struct Value {
  std::string name;
  Node* producer = nullptr;
  // A weight, or the result of a Constant node. On a graph's input it is a default that callers may override.
  std::optional<Tensor> initializer;
  std::optional<Declaration> declaration;
  Fact fact;  // set by analysis/inference.h

  // These need a known shape.
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  DataType type() const { return fact.type; }
};

// An attribute of a kind that we do not model, as a serialised AttributeProto.
struct OpaqueAttribute {
  std::string serialized;
};

// In a function's body: takes the value of the caller's attribute. `type` is AttributeProto's.
struct AttributeReference {
  std::string name;
  int type;
};

using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                               std::vector<std::string>, Tensor, Graph*, OpaqueAttribute, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// Of the canonical forms in ops/forms, which no file holds. They go by the standard opset.
inline constexpr const char* kFormDomain = "onnxfit.form";

struct Node {
  std::string op;
  std::string domain;  // empty for standard operators
  std::string name;
  int opset = 0;                // the version of its domain that the model imports
  std::vector<Value*> inputs;   // null where an optional input is left out
  std::vector<Value*> outputs;  // likewise
  Attributes attributes;
  std::string other_fields;
  const Value* tile_of = nullptr;  // for a copy that works on a tile: the first result of the whole node

  bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : nullptr; }
  std::vector<Graph*> subgraphs() const;
  std::string describe() const;  // "Conv 'encoder/conv1'"

  template <typename T>
  const T* find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
  template <typename T>
  T get(std::string_view attribute, const T& otherwise = {}) const {
    const T* found = find<T>(attribute);
    return found != nullptr ? *found : otherwise;
  }
};

struct Graph {
  std::string name;
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
  std::vector<Value*> initializers;  // Constant nodes are read as initializers too
  std::vector<Node*> nodes;          // in topological order
  std::string other_fields;
  std::unordered_set<const Value*> pinned = {};  // are computed even if nothing reads them
};

// A local function that onnxfit adds to a model. Those of the input file are inlined when it is read.
struct Function {
  std::string domain;
  std::string name;
  std::vector<std::string> attributes;
  Graph* body = nullptr;  // its initializers are written as Constant nodes
};

// Owns every graph, node and value, including those that a rewrite has dropped.
class Model {
 public:
  Model() : graph_(new_graph("")) {}
  Model(Model&&) = default;
  Model& operator=(Model&&) = default;

  Graph& graph() { return *graph_; }
  const Graph& graph() const { return *graph_; }
  int opset(std::string_view domain = "") const;  // 0 if the domain is not imported

  // The value takes `name` if no other value in the model has it, and a numbered variant otherwise.
  Value* new_value(const std::string& name);
  // Sets the outputs' producer and the node's opset. The caller puts the node in a graph.
  Node* new_node(Node node);
  Graph* new_graph(const std::string& name);

  // All that a rewrite can change. Restoring it drops what was added since, and keeps other pointers valid.
  class Snapshot {
    friend class Model;
    std::deque<Value> values_;
    std::deque<Node> nodes_;
    std::deque<Graph> graphs_;
    std::unordered_set<std::string> names_;
    std::unordered_map<std::string, int64_t> suffixes_;
    std::map<std::string, int, std::less<>> opsets_;
    std::vector<Function> functions_;
  };
  Snapshot snapshot() const;
  void restore(const Snapshot& snapshot);

  int64_t ir_version = 0;
  std::map<std::string, int, std::less<>> opsets;
  std::map<std::string, std::string> metadata;
  std::vector<Function> functions;
  std::string other_fields;
  bool has_external_data = false;      // its weights are in files of their own
  bool avoids_memory_pattern = false;  // its file holds the graph inside a shield; see io/shield.h

 private:
  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::deque<Graph> graphs_;
  std::unordered_set<std::string> names_;
  std::unordered_map<std::string, int64_t> suffixes_;
  Graph* graph_;
};

// `graph` and every graph nested in it, outer ones first.
std::vector<Graph*> all_graphs(Graph& graph);
std::vector<const Graph*> all_graphs(const Graph& graph);

// Whether the value is a weight that no caller can override.
bool is_constant_weight(const Value& value, const Model& model);

// The node's inputs, then the outer values that its subgraphs capture. No nulls; may repeat.
std::vector<Value*> values_read(const Node& node);

// Makes the node and its subgraphs read other values.
void redirect_reads(Node& node, const std::unordered_map<const Value*, Value*>& replacements);

// The nodes of one graph that read each value, in order and once each.
class Uses {
 public:
  explicit Uses(const Graph& graph);
  const std::vector<Node*>& of(const Value* value) const;
  bool is_output(const Value* value) const { return outputs_.contains(value); }
  // Null unless exactly one node, and no graph output, needs the value.
  Node* only(const Value* value) const;

 private:
  std::unordered_map<const Value*, std::vector<Node*>> readers_;
  std::unordered_set<const Value*> outputs_;
};

// Drops the nodes and initializers that no output needs, in nested graphs too.
void remove_unused(Graph& graph);

}  // namespace onnxfit
