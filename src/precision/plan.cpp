// Nothing is run, so the range of each value is judged from how it is computed. A backward pass finds the
// values that must be exact, and a forward pass those that may be too large or too small.
#include "precision/plan.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "precision/narrow_bytes.h"
#include "precision/roles.h"
#include "precision/schema.h"
#include "support/error.h"

namespace onnxfit {
namespace {

// Larger matrices of weights are checked while they are converted, so that they are read only once.
constexpr int64_t kMaxScannedWeightElements = int64_t{1} << 14;

enum class Range {
  kModerate,
  kInverse,  // the reciprocal of something extreme: it normalises the activation that it multiplies
  kExtreme,  // a statistic, a count or a constant that 16 bits may not hold
};

struct Estimate {
  Range range = Range::kModerate;
  bool activation = false;  // else it comes from constants, shapes and scalars alone, and costs little
  bool huge = false;        // a constant beyond the type's range goes into it
};

bool is_float(const Value* value) { return value != nullptr && value->type() == DataType::kFloat; }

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

class Planner {
 public:
  explicit Planner(const PrecisionOptions& options) : options_(options) {}

  PrecisionPlan plan(const Graph& graph) {
    for (const Graph* nested : all_graphs(graph)) find_weights(*nested);
    find_demands(graph);
    for (const Value* input : graph.inputs) {
      // Scalars and vectors are timesteps, scales and lengths.
      const bool is_scalar = input->fact.shape && input->rank() <= 1;
      if (!input->initializer)
        estimates_[input] = {is_scalar ? Range::kExtreme : Range::kModerate, !is_scalar};
    }
    decide(graph);
    for (const auto* patterns : {&options_.keep_nodes, &options_.keep_ops}) {
      for (const std::string& pattern : *patterns) {
        if (matched_.contains(&pattern)) continue;
        throw InputError("nothing in the model matches '{}', which was to stay in float32", pattern);
      }
    }
    return std::move(plan_);
  }

 private:
  void find_weights(const Graph& graph) {
    for (const Value* value : graph.initializers) {
      const auto& dims = value->initializer.value().dims;
      if (std::ranges::count_if(dims, [](int64_t dim) { return dim > 1; }) >= 2) matrices_.insert(value);
    }
    for (const Node* node : graph.nodes) {
      const bool passes_on = role_of(*node) == Role::kMoves || node->is("DequantizeLinear");
      if (passes_on && matrices_.contains(node->input(0)))
        matrices_.insert(node->outputs.begin(), node->outputs.end());
    }
    matrices_.erase(nullptr);
  }

  bool is_weighted(const Node& node) const {
    if (role_of(node) != Role::kWeighs) return false;
    return node.op.starts_with("Conv") || std::ranges::any_of(node.inputs, [&](const Value* input) {
             return is_float(input) && matrices_.contains(input);
           });
  }

  static bool any_in(const std::vector<Value*>& values, const std::unordered_set<const Value*>& set) {
    return std::ranges::any_of(values, [&](const Value* value) { return set.contains(value); });
  }

  bool computes_exactly(const Node& node) const { return any_in(node.outputs, exact_) && !is_weighted(node); }

  // Logits are what a softmax reads, back to the product that made them.
  bool passes_logits(const Node& node) const {
    return any_in(node.outputs, logits_) && (role_of(node) == Role::kMoves || node.is("Add") ||
                                             node.is("Sub") || node.is("Where") || node.is("Max"));
  }

  void find_demands(const Graph& graph) {
    for (const Node* node : graph.nodes | std::views::reverse) {
      for (const Graph* body : node->subgraphs()) {
        // What a loop carries may be a running sum.
        if (!node->is("If") || computes_exactly(*node))
          exact_.insert(body->outputs.begin(), body->outputs.end());
        find_demands(*body);
      }
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (!is_float(node->inputs[i])) continue;
        if (needs_exact(*node, i) || computes_exactly(*node)) exact_.insert(node->inputs[i]);
        if (takes_logits(*node, i) || passes_logits(*node)) logits_.insert(node->inputs[i]);
      }
    }
  }

  Estimate estimate_of_constant(double magnitude) const {
    const bool huge = magnitude > largest_finite(options_.type);
    const bool tiny = options_.type == DataType::kFloat16 && magnitude > 0 && magnitude < 0x1p-14;
    return {huge || tiny ? Range::kExtreme : Range::kModerate, false, huge};
  }

  Estimate estimate_of(const Value* value, const Node& reader) {
    if (!is_float(value)) return {};
    if (const auto known = estimates_.find(value); known != estimates_.end()) return known->second;
    if (!value->initializer) return {.activation = true};
    if (is_weighted(reader) && value->initializer->elements() > kMaxScannedWeightElements) return {};
    return estimates_[value] = estimate_of_constant(largest_magnitude(*value->initializer));
  }

  bool is_kept(const Node& node) {
    bool kept = false;
    const auto test = [&](const std::string& pattern, const std::string& name) {
      if (!matches(pattern, name)) return;
      matched_.insert(&pattern);
      kept = true;
    };
    for (const std::string& pattern : options_.keep_ops) test(pattern, node.op);
    for (const std::string& pattern : options_.keep_nodes) {
      test(pattern, node.name);
      if (node.output() != nullptr) test(pattern, node.output()->name);
      for (const Value* input : node.inputs) {
        if (input != nullptr && input->initializer) test(pattern, input->name);
      }
    }
    return kept;
  }

  bool can_narrow(const Node& node) const {
    if (std::ranges::none_of(node.inputs, is_float)) return false;
    const auto is_untyped = [](const Value* value) {
      return value != nullptr && value->type() == DataType::kUndefined;
    };
    if (std::ranges::any_of(node.inputs, is_untyped) || std::ranges::any_of(node.outputs, is_untyped))
      return false;
    // An attribute fixes the type of these operators' results, or their subgraphs do.
    if (node.attributes.contains("dtype") || node.is("BitCast") || !node.subgraphs().empty()) return false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (is_float(node.outputs[i]) && !gives_type(node, i, options_.type)) return false;
    }
    // LayerNormalization's statistics have the type of its `stash_type`.
    if (node.is("LayerNormalization") && node.outputs.size() > 1) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_float(node.inputs[i])) continue;
      const Node* producer = node.inputs[i]->producer;
      if (producer != nullptr && role_of(*producer) == Role::kQuantizes) return false;
      if (!node.is("Resize") && (needs_exact(node, i) || !takes_type(node, i, options_.type))) return false;
    }
    return true;
  }

  static bool squares(const Node& node) {
    if (node.is("Mul") && node.inputs[0] != node.inputs[1]) return false;
    if (!node.is("Mul") && !node.is("Pow")) return false;
    const Node* base = node.inputs[0]->producer;
    return base == nullptr || role_of(*base) != Role::kSaturates;
  }

  Range range_of(const Node& node, const std::vector<Estimate>& inputs, Range worst) const {
    const Role role = role_of(node);
    if (role == Role::kSaturates || role == Role::kNormalizes || is_weighted(node)) return Range::kModerate;
    if (role == Role::kQuantizes) return Range::kModerate;
    if (role == Role::kAccumulates || node.is("Range")) return Range::kExtreme;
    if (node.is("Cast") || node.is("CastLike")) {
      const DataType from = node.inputs[0]->type();
      return bit_width(from) > 8 && from != DataType::kFloat && from != options_.type ? Range::kExtreme
                                                                                      : inputs[0].range;
    }
    if (node.is("Reciprocal") || (node.is("Pow") && node.inputs[1]->fact.constant_scalar().value_or(0) < 0)) {
      return Range::kInverse;
    }
    if (squares(node)) return Range::kExtreme;
    if (node.is("Div") && inputs[1].activation)
      return inputs[0].activation ? Range::kModerate : Range::kInverse;
    if (node.is("Mul") && inputs[0].activation && inputs[1].activation && worst == Range::kInverse) {
      return inputs[0].range == inputs[1].range ? Range::kExtreme : Range::kModerate;
    }
    return worst;
  }

  std::optional<double> constant_magnitude(const Node& node) const {
    if (const auto* fill = node.find<Tensor>("value"); fill != nullptr && fill->type == DataType::kFloat) {
      return largest_magnitude(*fill);
    }
    const auto contents = node.output() != nullptr ? node.output()->fact.constant_reals() : std::nullopt;
    if (!contents) return std::nullopt;
    double largest = 0;
    for (const double element : *contents)
      largest = std::max(largest, std::isfinite(element) ? std::abs(element) : 0);
    return largest;
  }

  void decide(const Graph& graph) {
    for (const Node* node : graph.nodes) decide(*node);
  }

  void decide(const Node& node) {
    const bool kept = is_kept(node);
    std::vector<Estimate> inputs;
    for (const Value* input : node.inputs) inputs.push_back(estimate_of(input, node));
    Estimate result = {.activation = is_weighted(node) || role_of(node) == Role::kQuantizes};
    for (const Estimate& input : inputs) result.activation |= input.activation;

    std::vector<size_t> masks;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.is("Resize") && i > 0) break;
      if (result.activation && !inputs[i].activation && (passes_logits(node) || takes_logits(node, i))) {
        if (inputs[i].huge) masks.push_back(i);
        continue;
      }
      result.range = std::max(result.range, inputs[i].range);
      result.huge |= inputs[i].huge;
    }
    const Range worst = result.range;
    result.range = range_of(node, inputs, worst);
    for (const Graph* body : node.subgraphs()) {
      for (const Value* input : body->inputs) estimates_[input] = {worst, true};
      decide(*body);
      for (const Value* output : body->outputs)
        result.range = std::max(result.range, estimate_of(output, node).range);
      result.activation = true;
    }
    // A custom operator may make activations from anything.
    result.activation |= !node.domain.empty();

    const bool narrow = result.activation && worst == Range::kModerate && result.range == Range::kModerate &&
                        !kept && role_of(node) != Role::kAverages && !computes_exactly(node) &&
                        can_narrow(node);
    if (narrow) plan_.narrow.insert(&node);
    for (const size_t mask : masks) {
      if (narrow) plan_.masks.emplace(&node, mask);
      if (!narrow && passes_logits(node)) result.range = Range::kExtreme;
    }
    if (const auto magnitude = constant_magnitude(node); magnitude && !result.activation) {
      result = estimate_of_constant(*magnitude);
    }
    result.huge &= result.range != Range::kModerate;
    for (const Value* output : node.outputs) estimates_[output] = result;
    plan_.float_nodes += std::ranges::any_of(node.outputs, is_float) ? 1 : 0;
  }

  const PrecisionOptions& options_;
  PrecisionPlan plan_;
  std::unordered_set<const Value*> matrices_, exact_, logits_;
  std::unordered_map<const Value*, Estimate> estimates_;
  std::unordered_set<const std::string*> matched_;
};

}  // namespace

PrecisionPlan plan_precision(const Model& model, const PrecisionOptions& options) {
  return Planner(options).plan(model.graph());
}

bool narrows_input(const Node& node, size_t input) {
  return is_float(node.inputs[input]) && !needs_exact(node, input);
}

}  // namespace onnxfit
