// A node is narrow if 16 bits hold its operands and results, by their magnitudes, and no sensitive operator
// further on needs more of them. docs/precision.md states the rules.
#include "precision/plan.h"

#include <algorithm>
#include <ranges>

#include "ops/forms/forms.h"
#include "precision/kept.h"
#include "precision/schema.h"

namespace onnxfit {
namespace {

using Arithmetic = Operator::Arithmetic;

// Smaller float16 numbers have fewer digits.
constexpr double kLeastNormal = 0x1p-14;

// How far a value is from the model's inputs.
enum class Origin {
  kScalars,  // constants, shapes, integers and scalar inputs alone: it costs little
  kInput,    // an input's own numbers, at most moved, shifted and scaled
  kLinear,   // those, through products with weights
  kActivation,
};

bool is_float(const Value* value) { return value != nullptr && value->type() == DataType::kFloat; }

Sensitivity sensitivity_of(const Node& node, size_t input) {
  const auto rule = operator_of(node).sensitivity;
  return rule != nullptr && is_float(node.inputs[input]) ? rule(node, input) : Sensitivity::kNone;
}

bool is_product(const Node& node) { return operator_of(node).work != nullptr; }
bool adds(const Node& node) {
  return arithmetic_of(&node) == Arithmetic::kAdd || arithmetic_of(&node) == Arithmetic::kSubtract;
}

std::vector<const Node*> nodes_in_order(const Graph& graph) {
  std::vector<const Node*> all;
  for (const Node* node : graph.nodes) {
    for (const Graph* body : node->subgraphs())
      std::ranges::copy(nodes_in_order(*body), std::back_inserter(all));
    all.push_back(node);
  }
  return all;
}

// The values that reach a softmax without passing a product. An input among them may be a mask.
std::unordered_set<const Value*> find_logits(const std::vector<const Node*>& nodes) {
  std::unordered_set<const Value*> logits;
  for (const Node* node : nodes | std::views::reverse) {
    const bool is_logit =
        std::ranges::any_of(node->outputs, [&](const Value* one) { return logits.contains(one); });
    const bool passes =
        is_logit && (has_trait(node, Operator::kMoves) || arithmetic_of(node) != Arithmetic::kOther);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Sensitivity kind = sensitivity_of(*node, i);
      if (is_float(node->inputs[i]) && (passes || kind == Sensitivity::kLogits || kind == Sensitivity::kMask))
        logits.insert(node->inputs[i]);
    }
  }
  return logits;
}

class Planner {
 public:
  Planner(const Model& model, Domain& domain, const PrecisionOptions& options)
      : type_(options.type),
        nodes_(nodes_in_order(model.graph())),
        magnitudes_(model, domain, {.observed = options.observed, .masks = find_logits(nodes_)}) {
    for (const Value* input : model.graph().inputs) {
      // Scalars and vectors are timesteps, scales and lengths.
      const bool is_data =
          is_floating(input->type()) && !input->initializer && (!input->fact.shape || input->rank() > 1);
      origins_[input] = is_data ? Origin::kInput : Origin::kScalars;
    }
    for (const Node* node : nodes_) find_origin(*node);
    for (const Node* node : nodes_ | std::views::reverse) find_demands(*node);
  }

  PrecisionPlan plan(const std::unordered_set<const Node*>& kept) {
    PrecisionPlan plan;
    for (const Node* node : nodes_) {
      plan.float_nodes += std::ranges::any_of(node->outputs, is_float) ? 1 : 0;
      if (kept.contains(node) || wide_.contains(node) || !is_worth_it(*node) || !takes_type(*node) ||
          !has_headroom(*node))
        continue;
      plan.narrow.insert(node);
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (stays_wide(*node, i)) plan.wide_operands.emplace(node, i);
      }
    }
    return plan;
  }

 private:
  Origin origin(const Value* value) const {
    const auto found = origins_.find(value);
    if (found != origins_.end()) return found->second;
    return value == nullptr || value->initializer ? Origin::kScalars : Origin::kActivation;
  }

  bool is_matrix(const Value* value) const {
    return is_float(value) && origin(value) == Origin::kScalars && matrices_.contains(value);
  }

  void find_origin(const Node& node) {
    Origin furthest = Origin::kScalars;
    int varying = 0;
    for (const Value* input : node.inputs) {
      if (input == nullptr || !is_floating(input->type())) continue;
      if (input->initializer &&
          std::ranges::count_if(input->initializer->dims, [](int64_t dim) { return dim > 1; }) >= 2)
        matrices_.insert(input);
      furthest = std::max(furthest, origin(input));
      varying += origin(input) != Origin::kScalars ? 1 : 0;
    }
    const bool moves = has_trait(&node, Operator::kMoves);
    const bool has_weights =
        std::ranges::any_of(node.inputs, [&](const Value* input) { return is_matrix(input); });
    // Rows of a table, chosen by data, are the first activations of a language model.
    const bool looks_up = moves && has_weights && std::ranges::any_of(node.inputs, [](const Value* input) {
                            return input != nullptr && is_integer(input->type()) && !input->fact.contents &&
                                   !input->initializer;
                          });
    const bool is_linear = moves || adds(node) ||
                           (varying <= 1 && (is_product(node) || arithmetic_of(&node) != Arithmetic::kOther));
    Origin result = furthest == Origin::kScalars || is_linear ? furthest : Origin::kActivation;
    if (is_product(node) && result == Origin::kInput) result = Origin::kLinear;
    if (looks_up || operator_of(node).magnitude == nullptr || has_trait(&node, Operator::kDequantizes) ||
        (result == Origin::kScalars && has_weights && is_product(node)))
      result = Origin::kActivation;
    for (const Value* output : node.outputs) {
      if (output == nullptr) continue;
      origins_[output] = result;
      if (moves && has_weights) matrices_.insert(output);
    }
  }

  // What the node's own demand asks of one operand, if anything.
  Sensitivity passed_on(const Node& node, const Value* operand, Sensitivity demand) const {
    const Magnitude result = magnitudes_(node.output());
    const bool is_signal = origin(operand) == Origin::kInput || origin(operand) == Origin::kLinear;
    if (demand == Sensitivity::kExact) return !is_product(node) || is_signal ? demand : Sensitivity::kNone;
    if (result.low == result.high) return Sensitivity::kNone;
    // Only a value that cannot be negative has small elements for a reason, and not by chance.
    const bool keeps_size = has_trait(&node, Operator::kMoves) || result.low >= 0;
    if (keeps_size &&
        (magnitudes_(operand).low >= 0 || has_trait(&node, Operator::kConverts | Operator::kReshapes)))
      return demand;
    return demand == Sensitivity::kLogarithm && is_signal ? demand : Sensitivity::kNone;
  }

  void demand(const Value* value, Sensitivity kind) {
    if (is_float(value) && kind != Sensitivity::kNone) demands_[value] = std::max(demands_[value], kind);
  }

  // What a loop carries may be a running sum. Its terms may be narrow.
  void keep_carried_wide(const Graph& body) {
    std::unordered_set<const Value*> carried(body.outputs.begin(), body.outputs.end());
    const auto is_carried = [&](const Value* value) { return is_float(value) && carried.contains(value); };
    const std::vector<const Node*> nodes = nodes_in_order(body);
    for (const Node* node : nodes | std::views::reverse) {
      if (is_product(*node) || std::ranges::none_of(node->outputs, is_carried)) continue;
      wide_.insert(node);
      carried.insert(node->inputs.begin(), node->inputs.end());
      for (const Graph* inner : node->subgraphs())
        carried.insert(inner->outputs.begin(), inner->outputs.end());
    }
  }

  void find_demands(const Node& node) {
    Sensitivity own = Sensitivity::kNone;
    for (const Value* output : node.outputs) {
      if (const auto found = demands_.find(output); found != demands_.end())
        own = std::max(own, found->second);
    }
    // An input's own numbers may lie close together, far from 0, so arithmetic on them keeps its digits.
    if (origin(node.output()) == Origin::kInput && !has_trait(&node, Operator::kMoves))
      own = Sensitivity::kExact;
    for (const Graph* body : node.subgraphs()) {
      for (const Value* output : body->outputs) demand(output, own);
      if (!body->inputs.empty()) keep_carried_wide(*body);
    }
    // Phases and positions that a deep network computes are no more exact than its other activations.
    const bool ends_here =
        own == Sensitivity::kExact && is_product(node) && origin(node.output()) == Origin::kActivation;
    if (own != Sensitivity::kNone && !ends_here) wide_.insert(&node);

    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* operand = node.inputs[i];
      if (!is_float(operand)) continue;
      if (own != Sensitivity::kNone && !ends_here) demand(operand, passed_on(node, operand, own));
      const Sensitivity kind = sensitivity_of(node, i);
      const bool needs_digits = kind == Sensitivity::kDivisor || kind == Sensitivity::kLogarithm;
      const Magnitude size = absolute(magnitudes_(operand));
      // A logarithm turns a rounding near 1 into a large relative error, wherever its operand is bounded.
      if (kind == Sensitivity::kExact ||
          (needs_digits && (size.low < kLeastNormal || kind == Sensitivity::kLogarithm))) {
        wide_.insert(&node);
        demand(operand, kind);
      }
    }
  }

  bool is_worth_it(const Node& node) const {
    const auto is_varying = [&](const Value* value) {
      return is_float(value) && origin(value) != Origin::kScalars;
    };
    return std::ranges::any_of(node.inputs, is_float) &&
           (std::ranges::any_of(node.inputs, is_varying) || std::ranges::any_of(node.outputs, is_varying));
  }

  bool stays_wide(const Node& node, size_t input) const {
    const Sensitivity kind = sensitivity_of(node, input);
    return kind == Sensitivity::kFixedType || (kind == Sensitivity::kMask && !fits(node.inputs[input], true));
  }

  bool takes_type(const Node& node) const {
    if (operator_of(node).magnitude == nullptr || has_trait(&node, Operator::kWantsFloat32)) return false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value* output = node.outputs[i];
      if (output == nullptr) continue;
      if (output->type() == DataType::kUndefined || output->fact.declared ||
          (is_float(output) && !gives_type(node, i, type_)))
        return false;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* input = node.inputs[i];
      if (input != nullptr && input->type() == DataType::kUndefined) return false;
      if (!is_float(input) || stays_wide(node, i)) continue;
      if (has_trait(input->producer, Operator::kDequantizes) || !onnxfit::takes_type(node, i, type_))
        return false;
    }
    return true;
  }

  bool fits(const Value* value, bool may_vanish) const {
    const Magnitude size = magnitudes_(value);
    const bool is_tiny = type_ == DataType::kFloat16 && size.typical > 0 && size.typical < kLeastNormal;
    return !is_float(value) || (size.reach <= largest_finite(type_) && (may_vanish || !is_tiny));
  }

  bool has_headroom(const Node& node) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      // Beside other terms, a tiny one is lost in any case.
      const bool is_term = adds(node) || has_trait(&node, Operator::kMoves) || i >= 2;
      if (!stays_wide(node, i) && !fits(node.inputs[i], is_term)) return false;
    }
    return std::ranges::all_of(node.outputs, [&](const Value* output) { return fits(output, false); });
  }

  DataType type_;
  std::vector<const Node*> nodes_;
  Magnitudes magnitudes_;
  std::unordered_map<const Value*, Origin> origins_;
  std::unordered_set<const Value*> matrices_;  // weights of two axes or more, and their rearrangements
  std::unordered_map<const Value*, Sensitivity> demands_;
  std::unordered_set<const Node*> wide_;
};

}  // namespace

bool PrecisionPlan::narrows(const Node& node, size_t input) const {
  return narrow.contains(&node) && is_float(node.inputs[input]) && !wide_operands.contains({&node, input});
}

PrecisionPlan plan_precision(const Model& model, Domain& domain, const Spellings& spellings,
                             const PrecisionOptions& options) {
  const std::unordered_set<const Node*> kept = kept_nodes(model, spellings, options);
  return Planner(model, domain, options).plan(kept);
}

}  // namespace onnxfit
