#include "ir/check.h"

#include "support/error.h"

namespace onnxfit {
namespace {

class Checker {
 public:
  void check(const Graph& graph) {
    std::vector<const Value*> own;
    const auto define = [&](const Value* value, const Node* producer) {
      if (!defined_.insert(value).second) throw InternalError("'{}' is defined twice", value->name);
      if (value->producer != producer) throw InternalError("'{}' does not know its producer", value->name);
      visible_.insert(own.emplace_back(value));
    };
    for (const Value* input : graph.inputs) define(input, nullptr);
    const std::unordered_set<const Value*> inputs(graph.inputs.begin(), graph.inputs.end());
    for (const Value* weight : graph.initializers) {
      if (!weight->initializer) throw InternalError("the weight '{}' has no data", weight->name);
      if (!inputs.contains(weight)) define(weight, nullptr);
    }
    for (const Node* node : graph.nodes) {
      for (const Value* input : node->inputs) {
        if (input != nullptr && !visible_.contains(input))
          throw InternalError("{} reads '{}', which is not defined there", node->describe(), input->name);
      }
      for (const Graph* subgraph : node->subgraphs()) check(*subgraph);
      for (const Value* output : node->outputs) {
        if (output != nullptr) define(output, node);
      }
    }
    for (const Value* output : graph.outputs) {
      if (!visible_.contains(output)) throw InternalError("the output '{}' is not defined", output->name);
    }
    for (const Value* value : own) visible_.erase(value);
  }

 private:
  std::unordered_set<const Value*> defined_, visible_;
};

}  // namespace

void check_structure(const Graph& graph) { Checker().check(graph); }

}  // namespace onnxfit
