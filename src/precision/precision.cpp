#include "precision/precision.h"

#include <algorithm>

#include "ops/operator.h"
#include "precision/narrow_bytes.h"
#include "precision/plan.h"
#include "support/error.h"

namespace onnxfit {
namespace {

constexpr DataType kWide = DataType::kFloat;

void set_type(Value& value, DataType type) {
  value.fact.type = type;
  value.fact.contents.reset();
  if (value.declaration) value.declaration->type = type;
}

// Edits one graph. Subgraphs keep the types of their inputs and outputs, and capture values as they are.
class Converter {
 public:
  Converter(Model& model, Graph& graph, const PrecisionPlan& plan, DataType type, Converter* outer,
            bool with_io)
      : model_(model),
        graph_(graph),
        plan_(plan),
        type_(type),
        outer_(outer),
        with_io_(with_io),
        weights_(graph.initializers.begin(), graph.initializers.end()) {
    for (const Value* input : graph.inputs) weights_.erase(input);
  }

  void convert() {
    const std::vector<Node*> nodes = std::exchange(graph_.nodes, {});
    const std::unordered_set<const Value*> outputs(graph_.outputs.begin(), graph_.outputs.end());
    for (Value*& input : graph_.inputs) {
      if (with_io_ && input->type() == kWide) input = narrow_input(input);
    }
    for (Node* node : nodes) convert(*node, outputs);
    for (Value*& output : graph_.outputs) {
      output = with_io_ && output->type() == kWide ? narrow_output(output) : wide(output);
    }
  }

  // A weight whose float32 form is gone takes its name back, for tools that find weights by name.
  void restore_names() {
    const std::unordered_set<const Value*> left(graph_.initializers.begin(), graph_.initializers.end());
    for (const auto& [original, twin] : twins_) {
      if (!left.contains(original) && weights_.contains(original)) twin->name = original->name;
    }
  }

 private:
  using Twins = std::unordered_map<const Value*, Value*>;

  Value* find(Twins Converter::*twins, const Value* value) {
    for (Converter* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = (scope->*twins).find(value); found != (scope->*twins).end())
        return found->second;
    }
    return nullptr;
  }

  Value* new_like(const Value& value, DataType type) {
    Value* twin = model_.new_value(value.name + "_" + to_string(type));
    twin->fact = value.fact;
    twin->declaration = value.declaration;
    set_type(*twin, type);
    return twin;
  }

  Value* emit(const std::string& op, std::vector<Value*> inputs, Value* output, Attributes attributes = {}) {
    graph_.nodes.push_back(model_.new_node({.op = op,
                                            .name = output->name,
                                            .inputs = std::move(inputs),
                                            .outputs = {output},
                                            .attributes = std::move(attributes)}));
    return output;
  }

  Value* cast(Value* from, Value* to) {
    return emit("Cast", {from}, to, {{"to", static_cast<int64_t>(to->type())}});
  }

  // `twin` becomes the tensor of that name, and `value` a copy that is made only if something needs it.
  void replace(Value* value, Value* twin) {
    twin->name = value->name;
    value->name = twin->name + "_" + to_string(kWide);
    sources_[value] = twin;
  }

  Value* wide(Value* value) {
    if (Value* known = find(&Converter::stand_ins_, value)) return known;
    Value* source = find(&Converter::sources_, value);
    if (source == nullptr) return value;
    // Each subgraph that needs the value casts it for itself.
    return stand_ins_[value] = cast(source, sources_.contains(value) ? value : new_like(*source, kWide));
  }

  Value* narrow_weight(const Value& weight) {
    Value* twin = new_like(weight, type_);
    twin->initializer = narrowed(weight.initializer.value(), type_, weight.name);
    graph_.initializers.push_back(twin);
    return twin;
  }

  Value* narrow(Value* value) {
    if (Value* source = find(&Converter::sources_, value)) return source;
    if (Value* known = find(&Converter::twins_, value)) return known;
    for (Converter* scope = this; scope != nullptr; scope = scope->outer_) {
      if (scope->weights_.contains(value)) return scope->twins_[value] = scope->narrow_weight(*value);
    }
    Value* from = value;
    // There is no need to pass through float32.
    if (has_trait(from->producer, Operator::kConverts)) {
      Value* before = from->producer->inputs[0];
      if (before->type() == type_) return before;
      if (before->type() == DataType::kBool) from = before;
    }
    return twins_[value] = cast(from, new_like(*value, type_));
  }

  Value* narrow_input(Value* input) {
    Value* twin = input->initializer ? narrow_weight(*input) : new_like(*input, type_);
    std::erase(graph_.initializers, input);
    input->initializer.reset();
    replace(input, twin);
    return twin;
  }

  Value* narrow_output(Value* output) {
    if (Value* source = find(&Converter::sources_, output)) return source;
    Value* twin = cast(output, new_like(*output, type_));
    replace(output, twin);
    return twin;
  }

  void convert(Node& node, const std::unordered_set<const Value*>& outputs) {
    const bool narrows = plan_.narrow.contains(&node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Value*& input = node.inputs[i];
      if (input == nullptr) continue;
      if (has_trait(&node, Operator::kMeasures)) {
        Value* source = find(&Converter::sources_, input);
        input = source != nullptr ? source : wide(input);
      } else {
        input = plan_.narrows(node, i) ? narrow(input) : wide(input);
      }
    }
    for (Graph* body : node.subgraphs()) Converter(model_, *body, plan_, type_, this, false).convert();
    if (narrows && has_trait(&node, Operator::kConverts) && node.inputs.size() == 1 &&
        drop_cast(node, outputs))
      return;
    graph_.nodes.push_back(&node);
    for (Value*& output : node.outputs) {
      if (!narrows || output == nullptr || output->type() != kWide) continue;
      Value* twin = new_like(*output, type_);
      twin->producer = &node;
      if (outputs.contains(output) && !with_io_) {
        sources_[output] = twin;
      } else {
        replace(output, twin);
      }
      output = twin;
    }
  }

  // A narrow node has 16 bits already, so casting them to float32 or to their own type does nothing.
  bool drop_cast(Node& node, const std::unordered_set<const Value*>& outputs) {
    Value* result = node.output();
    if (result->type() != kWide && result->type() != type_) return false;
    if (outputs.contains(result)) {
      node.attributes["to"] = static_cast<int64_t>(type_);
      return false;
    }
    (result->type() == kWide ? sources_ : stand_ins_)[result] = node.inputs[0];
    return true;
  }

  Model& model_;
  Graph& graph_;
  const PrecisionPlan& plan_;
  DataType type_;
  Converter* outer_;
  bool with_io_;
  std::unordered_set<const Value*> weights_;
  Twins sources_;    // of the values that are now computed in 16 bits
  Twins stand_ins_;  // what is read in place of those, or of a dropped cast, in their original type
  Twins twins_;      // the 16-bit copies of the other values
};

}  // namespace

bool lower_precision(const Context& context, const Spellings& spellings, const PrecisionOptions& options) {
  Model& model = context.model;
  const PrecisionPlan plan = plan_precision(model, context.domain, spellings, options);
  if (plan.narrow.empty() && !options.convert_io) return false;
  const auto narrow_nodes = std::ranges::count_if(plan.narrow, [](const Node* node) {
    return std::ranges::any_of(node->outputs,
                               [](const Value* value) { return value != nullptr && value->type() == kWide; });
  });
  if (!context.journal.admit({"precision",
                              fmt::format("converted {} of {} float32 nodes to {}", narrow_nodes,
                                          plan.float_nodes, to_string(options.type)),
                              Numerics::kLowerPrecision}))
    return false;
  Converter converter(model, model.graph(), plan, options.type, nullptr, options.convert_io);
  converter.convert();
  remove_unused(model.graph());
  converter.restore_names();
  return true;
}

}  // namespace onnxfit
