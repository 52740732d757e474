#include "split/schedule.h"

#include <algorithm>

#include "analysis/inference.h"
#include "cost/costs.h"
#include "cost/timeline.h"
#include "io/limits.h"

namespace onnxfit {
namespace {

using Step = Schedule::Step;

// A value is computed again if it is this many times larger than its sources, and has few of them.
constexpr int64_t kLeastGrowth = 4;
constexpr size_t kMaxSources = 16;

void add_new(std::vector<Value*>& all, std::span<Value* const> more) {
  for (Value* value : more) {
    if (std::ranges::count(all, value) == 0) all.push_back(value);
  }
}

double seconds_of(const Node& node, const Costs& costs, Domain& domain, const Target& target) {
  const Measure measure = at_point(domain.at_opt());
  double inner = 0;
  for (const Graph* graph : reachable_subgraphs(node))
    inner = std::max(inner, estimated_seconds(*graph, domain, target));
  return costs.seconds_per_node() + costs.seconds(node, measure, domain) +
         inner * static_cast<double>(trips_of(node, measure));
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, Domain& domain, const Target& target)
      : graph_(graph), domain_(domain), target_(target), costs_(graph, target), uses_(graph) {}

  Schedule run() {
    for (Node* node : graph_.nodes) {
      Step step = step_of(node);
      if (!is_copied(step)) {
        add(std::move(step));
        continue;
      }
      schedule_.copied.insert(node);
      // A runtime folds what has no sources.
      if (step.sources.empty() && target_.runtime.folds_constants) step.seconds = 0;
      if (!step.sources.empty())
        step.scratch_bytes =
            std::max(step.scratch_bytes, costs_.bytes(node->output(), over_profile(domain_)));
      copies_[node] = std::move(step);
    }
    std::ranges::stable_sort(schedule_.steps, {}, [&](const Step& step) { return anchors_.at(step.node); });
    return std::move(schedule_);
  }

 private:
  Step step_of(Node* node) {
    Step step{.node = node, .seconds = seconds_of(*node, costs_, domain_, target_)};
    for (Value* const& value : values_read(*node)) {
      if (const auto copy = copies_.find(value->producer); copy != copies_.end()) {
        add_new(step.sources, copy->second.sources);
        add_new(step.weights, copy->second.weights);
        step.scratch_bytes = std::max(step.scratch_bytes, copy->second.scratch_bytes);
        step.seconds += std::exchange(copy->second.seconds, 0);
      } else if (!value->initializer) {
        add_new(step.sources, {&value, 1});
      } else if (byte_size(value->initializer->type, value->initializer->elements()) >= kMinWeightBytes) {
        add_new(step.weights, {&value, 1});
      }
    }
    int64_t workspace = 0;
    for (const Workspace& one : costs_.workspaces(*node))
      workspace += costs_.bytes(one.fact, over_profile(domain_));
    step.scratch_bytes = std::max(step.scratch_bytes, workspace);
    return step;
  }

  // Whether every copy gives the same result, with the same formulas.
  bool is_repeatable(const Node& node) const {
    const Operator& op = operator_of(node);
    // Random operators have neither traits nor factors, except for Dropout.
    if ((op.signature == nullptr && op.traits == Operator::kNone) || node.is("Dropout") ||
        has_trait(&node, Operator::kMeasures) || !node.subgraphs().empty())
      return false;
    const auto is_plain = [&](Expr size) { return domain_.depends_only_on_inputs(size); };
    return std::ranges::all_of(node.outputs, [&](const Value* value) {
      return value != nullptr && value->fact.shape && !value->fact.declared && !uses_.is_output(value) &&
             std::ranges::all_of(value->shape(), is_plain) &&
             std::ranges::all_of(value->fact.integers().value_or(Shape()), is_plain);
    });
  }

  bool is_copied(const Step& step) const {
    const Node& node = *step.node;
    if (!is_repeatable(node) || step.sources.size() + step.weights.size() > kMaxSources) return false;
    if (step.sources.empty()) return true;
    if (!step.weights.empty() || operator_of(node).work != nullptr) return false;
    if (node.output()->fact.contents || has_trait(&node, Operator::kDequantizes)) return true;
    const Measure usual = at_point(domain_.at_opt());
    int64_t bytes = 0;
    for (const Value* source : step.sources) bytes = saturating_add(bytes, bytes_of(source->fact, usual));
    // A stage can have an input from the caller, so its Cast or Transpose goes to where it is read.
    const bool prepares_input = node.input(0) != nullptr && node.inputs[0]->producer == nullptr;
    return bytes_of(node.output()->fact, usual) >= saturating_mul(bytes, prepares_input ? 1 : kLeastGrowth);
  }

  // Whether it goes with its source: that would else cross only to be measured, quantised or returned.
  bool follows_source(const Step& step) const {
    const Node& node = *step.node;
    if (step.sources.size() != 1 || !step.weights.empty()) return false;
    const auto is_read = [&](const Value* value) { return !uses_.of(value).empty(); };
    return has_trait(&node, Operator::kMeasures | Operator::kQuantizes) ||
           (has_trait(&node, Operator::kConverts | Operator::kReshapes | Operator::kPermutes) &&
            std::ranges::none_of(node.outputs, is_read));
  }

  void add(Step step) {
    size_t anchor = schedule_.steps.size();
    // Runtimes fuse these with the node before them.
    step.may_start_stage = !has_trait(step.node, Operator::kQuantizes | Operator::kClamps);
    if (follows_source(step) && places_.contains(step.sources.front())) {
      anchor = places_.at(step.sources.front());
      step.may_start_stage = false;
    }
    anchors_[step.node] = anchor;
    for (const Value* source : step.sources) places_.try_emplace(source, anchor);
    for (const Value* output : step.node->outputs) places_[output] = anchor;
    schedule_.steps.push_back(std::move(step));
  }

  const Graph& graph_;
  Domain& domain_;
  const Target& target_;
  Costs costs_;
  Uses uses_;
  Schedule schedule_;
  std::unordered_map<const Node*, Step> copies_;
  std::unordered_map<const Node*, size_t> anchors_;  // the step that each one comes with
  std::unordered_map<const Value*, size_t> places_;  // of its producer, or of an input's first reader
};

}  // namespace

void fold_fixed_shapes(Model& model, const Domain& domain) {
  Graph& graph = model.graph();
  const bool is_static =
      domain.input_symbols().empty() && domain.data_sizes().empty() && domain.assumptions().empty();
  std::erase_if(graph.nodes, [&](const Node* node) {
    // A Size may be there to order tiles.
    if (!has_trait(node, Operator::kMeasures) || !shapes_known(*node) || node->output()->rank() == 0)
      return false;
    Value& shape = *node->output();
    const std::optional<Integers> sizes = shape.fact.constant_integers();
    if (!sizes || !(is_static || is_constant_weight(*node->inputs[0], model)) ||
        std::ranges::count(graph.outputs, &shape) > 0)
      return false;
    shape.producer = nullptr;
    shape.initializer = Tensor::of_integers(shape.type(), {std::ssize(*sizes)}, *sizes);
    graph.initializers.push_back(&shape);
    return true;
  });
  remove_unused(graph);
}

Schedule schedule_of(const Graph& graph, Domain& domain, const Target& target) {
  return Scheduler(graph, domain, target).run();
}

bool can_cross(const Value& value) {
  const DataType type = value.type();
  return value.fact.shape && (is_floating(type) || is_integer(type) || type == DataType::kBool);
}

double estimated_seconds(const Graph& graph, Domain& domain, const Target& target) {
  const Costs costs(graph, target);
  std::unordered_set<const Value*> constants(graph.initializers.begin(), graph.initializers.end());
  double seconds = 0;
  for (const Node* node : graph.nodes) {
    const auto is_constant = [&](const Value* value) { return constants.contains(value); };
    if (target.runtime.folds_constants && std::ranges::all_of(values_read(*node), is_constant)) {
      constants.insert(node->outputs.begin(), node->outputs.end());
    } else {
      seconds += seconds_of(*node, costs, domain, target);
    }
  }
  return seconds;
}

}  // namespace onnxfit
