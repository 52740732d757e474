// Adds nodes to a graph, in the form that the model's opset wants, and gives each new value its fact.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/infer.h"

namespace onnxfit {

class Builder {
 public:
  // Empties the graph's list of nodes. The caller walks `original()` and keeps or replaces each.
  Builder(Model& model, Domain& domain, Graph& graph);
  // For the body of a node that `outer` is yet to add. Sizes that do not depend on its inputs stay outside.
  Builder(Builder& outer, Graph& body);

  const std::vector<Node*>& original() const { return original_; }
  void keep(Node* node) { graph_.nodes.push_back(node); }
  // Makes `old` hold what `fresh` does, so that its readers and its name stay. `fresh` must not be used
  // again.
  void define(Value* old, Value* fresh);
  void define(const Values& old, const Values& fresh);
  // The same for a result that new nodes go on to read, which then needs no copy. `old` may be null.
  Value* define_early(Value* old, Value* fresh);

  Model& model() { return model_; }
  Domain& domain() { return domain_; }
  int opset() const { return model_.opset(); }
  bool is_output(const Value* value) const { return std::ranges::count(graph_.outputs, value) > 0; }
  // Whether each `zero` below is computed from elements, and so must never reach a size.
  bool orders_by_data = false;
  // New nodes and values are named after this.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  Value* op(const std::string& name, Values inputs, Attributes attributes = {});
  Values multiple(const std::string& name, Values inputs, Attributes attributes, size_t outputs,
                  const std::string& domain = "");
  // As `op`, for a caller who knows the shape better than inference could. The type is the first operand's.
  Value* shaped(const std::string& name, Values inputs, Attributes attributes, Shape shape);
  // The same operator on other operands. Without `shapes`, the results' are inferred.
  Values clone(const Node& node, Values inputs, const std::vector<Shape>& shapes = {});

  Value* constant(Tensor tensor);
  Value* copy_of(const Value* weight);                        // as an initializer of this graph
  Value* real(DataType type, double value);                   // a scalar of any numeric type
  Value* filled(DataType type, int64_t count, double value);  // a vector of a floating type
  // A vector of int64, computed from the model's inputs where it is not constant.
  Value* integers(const Shape& values);
  Value* integers(const Integers& values) { return integers(Shape(values.begin(), values.end())); }
  Value* integer(Expr value) { return integers(Shape{value}); }
  Value* scalar(Expr value, DataType type = DataType::kInt64);

  Value* cast(Value* value, DataType type);
  Value* reshape(Value* value, const Shape& shape);
  // A weight stays one, which some parsers need.
  Value* reshape_weight(Value* value, const Shape& shape);
  // To a constant target, in which 0 and -1 mean what they do to the operator. It needs no formula.
  Value* reshape_by(Value* value, const Integers& target) { return op("Reshape", {value, integers(target)}); }
  // Changes nothing, but tells whoever reads the model a shape that would be hard to infer.
  Value* restate(Value* value) {
    return shaped("Reshape", {value, integers(value->shape())}, {}, value->shape());
  }
  Value* transpose(Value* value, const Integers& permutation);
  Value* unsqueeze(Value* value, const Integers& axes);
  Value* squeeze(Value* value, const Integers& axes);
  Value* expand(Value* value, const Shape& shape);
  // `zero`, if given, is a vector [0] that the result waits for. The slice must lie within the axis.
  Value* slice(Value* value, int axis, Expr start, Expr length, Value* zero = nullptr);
  Value* range(Expr start, Expr length, Value* zero = nullptr);
  // From now on `size` is computed as the minimum of itself and `most`, which it never exceeds. A compiler
  // that bounds sizes by intervals can then bound it, and share memory between tensors of the two sizes.
  void cap(Expr size, Expr most);
  // A vector [0] that a runtime cannot have before all these values.
  Value* zero_after(const Values& values);
  // A tensor of at most one float32 that a runtime cannot have before the value.
  Value* corner_of(Value* value, int rank);
  // The value itself, once `zero` is there. A scalar must be of int64.
  Value* after(Value* value, Value* zero);
  Value* concat(const Values& pieces, int axis, Expr length);
  Value* reduce(const std::string& name, Value* value, const Integers& axes, bool keep_dims);
  Value* extremum(bool largest, Value* a, Value* b);

  // What `make` gave when it was first called for these operands and this purpose.
  Values once(const Values& operands, const std::string& purpose, const std::function<Values()>& make);

 private:
  Node* add(Node node, size_t outputs);
  bool is_known_outside(const Shape& values) const;
  Value* compute(Expr value);
  Value* compute(const Atom& atom);
  Value* arithmetic(const std::string& name, Value* a, Value* b);

  struct ShapeHash {
    size_t operator()(const Shape& shape) const;
  };

  Model& model_;
  Domain& domain_;
  Graph& graph_;
  Builder* outer_ = nullptr;
  std::vector<Node*> original_;
  std::string prefix_ = "onnxfit";
  std::unordered_map<Shape, Value*, ShapeHash> vectors_;
  std::unordered_map<const Value*, Value*> shapes_;
  std::unordered_map<const Value*, Value*> copies_;
  std::map<std::pair<DataType, double>, Value*> reals_;
  std::map<std::pair<Values, std::string>, Values> made_;
  std::unordered_set<Expr> capped_;
  std::unordered_set<const Value*> renamable_;
};

// Gives a node's results anew, or nothing to keep the node.
using Replacement = std::function<Values(const Node&, Builder&)>;
// Returns whether any node was replaced. What only those nodes read is left in the graph.
bool replace_nodes(Model& model, Domain& domain, Graph& graph, const Replacement& replacement);

}  // namespace onnxfit
