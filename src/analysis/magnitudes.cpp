#include "analysis/magnitudes.h"

#include <algorithm>

#include "analysis/statistics.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr double kPeakOfInputs = 16;
// Other inputs may drive a value this much further than the observed ones did.
constexpr double kHeadroom = 4;

Magnitude of_contents(const Contents& contents, const Domain& domain) {
  std::optional<Magnitude> all;
  for (const Element& element : contents) {
    const Interval range = domain.ranges().bounds(element.numerator);
    const auto real = [&](int64_t bound) {
      return std::abs(std::max(bound, -kUnbounded)) == kUnbounded
                 ? static_cast<double>(bound) * INFINITY
                 : static_cast<double>(bound) / static_cast<double>(element.divisor);
    };
    Magnitude one = element.real ? Magnitude::exactly(*element.real)
                                 : Magnitude::between(real(range.low), real(range.high));
    if (std::isinf(one.reach)) one.typical = std::max(one.least, 1.0);
    all = all ? either(*all, one) : one;
  }
  return all.value_or(Magnitude::exactly(0));
}

}  // namespace

Magnitudes::Magnitudes(const Model& model, Domain& domain, Options options)
    : domain_(domain), options_(std::move(options)) {
  for (const Value* input : model.graph().inputs) {
    // Scalars and vectors are timesteps, scales and lengths.
    const bool is_data = is_floating(input->type()) && (!input->fact.shape || input->rank() > 1);
    Magnitude estimated = is_data ? Magnitude::about(1, kPeakOfInputs) : Magnitude();
    if (input->initializer && input->initializer->elements() <= options_.most_scanned) {
      estimated = magnitude_of(*input->initializer);
      std::tie(estimated.low, estimated.high) = std::pair(-INFINITY, INFINITY);
    }
    set(input, estimated, true);
    if (options_.masks.contains(input)) known_[input] = {};
  }
  estimate(model.graph());
}

Magnitude Magnitudes::operator()(const Value* value) const {
  if (value == nullptr) return Magnitude::exactly(0);
  if (value->type() == DataType::kBool) return Magnitude::between(0, 1);
  if (value->fact.contents && !value->initializer) return of_contents(*value->fact.contents, domain_);
  if (!is_floating(value->type()))
    return value->fact.contents ? of_contents(*value->fact.contents, domain_) : Magnitude();
  const auto found = known_.find(value);
  return found != known_.end() ? found->second : Magnitude();
}

// A run shows how loose the estimate of a sum is. It does not show what a choice or a mask may give.
void Magnitudes::set(const Value* value, Magnitude estimated, bool is_loose) {
  if (value == nullptr) return;
  if (const auto seen = options_.observed.find(value->name); seen != options_.observed.end()) {
    estimated.typical = seen->second.root_mean_square;
    estimated.reach = std::max(kHeadroom * seen->second.peak, is_loose ? 0 : estimated.reach);
    estimated.least = std::min(estimated.least, estimated.typical);
    estimated.strongest = std::min(estimated.strongest, seen->second.peak);
  }
  known_[value] = estimated;
}

void Magnitudes::estimate(const Graph& graph) {
  for (const Value* weight : graph.initializers) {
    const Tensor& tensor = weight->initializer.value();
    if (tensor.elements() <= options_.most_scanned && !known_.contains(weight))
      known_[weight] = magnitude_of(tensor);
  }
  for (const Node* node : graph.nodes) estimate(*node);
}

void Magnitudes::estimate(const Node& node) {
  Estimate estimate{node, domain_, {}};
  for (const Value* input : node.inputs) estimate.operands.push_back((*this)(input));
  const Operator& op = operator_of(node);
  const Magnitude result =
      op.magnitude != nullptr && node.output() != nullptr ? op.magnitude(estimate) : Magnitude();
  for (const Value* output : node.outputs) {
    // Only operators that move elements give several results of one kind.
    const bool is_alike = output == node.output() || has_trait(&node, Operator::kMoves);
    set(output, is_alike ? result : Magnitude(), op.work != nullptr || op.magnitude == nullptr);
  }

  // What a loop carries may grow without bound. A branch has no inputs.
  bool is_first = true;
  for (const Graph* body : node.subgraphs()) {
    this->estimate(*body);
    for (size_t i = 0; body->inputs.empty() && i < std::min(node.outputs.size(), body->outputs.size()); ++i) {
      const Magnitude branch = (*this)(body->outputs[i]);
      set(node.outputs[i], is_first ? branch : either(branch, (*this)(node.outputs[i])), false);
    }
    is_first = false;
  }
}

}  // namespace onnxfit
