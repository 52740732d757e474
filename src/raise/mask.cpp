#include "raise/mask.h"

#include <algorithm>

#include "raise/causal.h"
#include "raise/pattern.h"

namespace onnxfit {
namespace {

bool leads_to_contraction(const Value* value) {
  for (int step = 0; step < kMaxChain && value->producer != nullptr; ++step) {
    if (has_trait(value->producer, Operator::kContracts)) return true;
    const Values& inputs = value->producer->inputs;
    const auto is_full = [&](const Value* one) {
      return one != nullptr && is_floating(one->type()) && one->fact.shape && one->rank() >= 2 &&
             std::equal(one->shape().end() - 2, one->shape().end(), value->shape().end() - 2);
    };
    const auto next = std::ranges::find_if(inputs, is_full);
    if (next == inputs.end()) break;
    value = *next;
  }
  return false;
}

}  // namespace

std::vector<const Node*> data_readers(const Value* value, const Uses& uses) {
  std::vector<const Node*> all;
  for (const Node* node : uses.of(value)) {
    if (!has_trait(node, Operator::kMeasures) &&
        !(has_trait(node, Operator::kConverts) && node->inputs[0] != value))
      all.push_back(node);
  }
  return uses.is_output(value) ? std::vector<const Node*>() : all;
}

bool is_softmax_of_rows(const Node* node, Domain& domain) {
  if (node == nullptr || !node->is("Softmax")) return false;
  const Signature factors = signature_of(*node, domain);
  const auto normalized = [](const Factor& factor) { return factor.kind == Factor::Kind::kNormalize; };
  return factors.size() >= 2 && std::ranges::count_if(factors, normalized) == 1 && normalized(factors.back());
}

Value* weights_without_nan(Value* value) {
  using namespace pattern;
  Value* weights = nullptr;
  const bool found = value->producer != nullptr && value->producer->is("Where") &&
                     op("Where", {op("IsNaN", {slot(weights)}), about(0), slot(weights)}).matches(value);
  return found && weights->shape() == value->shape() ? weights : nullptr;
}

Value* MaskReading::take(const Node& node) {
  const bool adds = arithmetic_of(&node) == Operator::Arithmetic::kAdd;
  if (!adds && !(node.is("Where") && has_trait(&node, Operator::kElementwise))) return nullptr;
  const Shape& shape = node.output()->shape();
  const size_t last = node.inputs.size() - 1;
  const auto rating = [&](const Value* value) {
    return value->shape() != shape ? 0 : leads_to_contraction(value) ? 2 : 1;
  };
  const bool is_first = rating(node.inputs[last - 1]) >= rating(node.inputs[last]);
  Value* scores = node.inputs[is_first ? last - 1 : last];
  Value* other = node.inputs[is_first ? last : last - 1];
  const std::optional<double> fill = adds ? 0 : other->fact.constant_scalar();
  if (scores->shape() != shape || !fill || !(*fill <= 0) || static_cast<float>(*fill) != *fill)
    return nullptr;

  const Operand operand{adds ? other : node.inputs[0], shape, adds, is_first};
  bool is_triangle = false;
  if (const auto zones = zones_of(operand.value, shape[shape.size() - 2], shape.back())) {
    const auto hidden_by = [&](double number) -> std::optional<double> {
      if (adds) return number != 0 ? std::optional(number) : std::nullopt;
      return (number != 0) != operand.keeps_if ? fill : std::nullopt;
    };
    const std::optional<double> later = hidden_by(zones->later);
    if (!hidden_by(zones->earlier) && !later) return scores;
    is_triangle = !hidden_by(zones->earlier) && *later <= Mask::kHiding;
    // A finite fill that comes later would lift the hidden keys again.
    if (is_triangle && std::isinf(*later) && std::isinf(fill_)) {
      causal_ = true;
      return scores;
    }
  }
  // A Mask fills last, and with one number. Only -inf stays what it is when a bias is added.
  const auto commutes = [&](const Operand& after) {
    return after.is_bias ? std::isinf(*fill) : *fill == fill_;
  };
  if (!adds && !std::ranges::all_of(operands_, commutes)) return nullptr;
  if (!adds) fill_ = *fill;
  has_soft_triangle_ = has_soft_triangle_ || is_triangle;
  operands_.push_back(operand);
  return scores;
}

// Beside another mask, a finite number might not hide the later keys, since the earlier ones may be as low.
std::vector<MaskReading::Operand> MaskReading::operands() const {
  return has_soft_triangle_ && operands_.size() == 1 ? std::vector<Operand>() : operands_;
}

Mask MaskReading::emit(Builder& build, const Arrange& arrange) const {
  const std::vector<Operand> all = operands();
  Mask mask{.fill = fill_, .causal = causal_ || all.size() < operands_.size(), .zeroes = zeroes};
  for (auto operand = all.rbegin(); operand != all.rend(); ++operand) {
    Value* value = arrange(operand->value, operand->scores);
    if (!operand->is_bias) {
      if (!operand->keeps_if) value = build.op("Not", {value});
      mask.keep = mask.keep != nullptr ? build.op("And", {mask.keep, value}) : value;
    } else if (mask.bias != nullptr) {
      const DataType type = value->type() == mask.bias->type() ? value->type() : DataType::kFloat;
      mask.bias = build.op("Add", {build.cast(mask.bias, type), build.cast(value, type)});
    } else {
      mask.bias = value;
    }
  }
  return mask;
}

Raising match_mask(const Site& site) {
  MaskReading reading;
  const Node* softmax = &site.node;
  if (const Value* weights = weights_without_nan(site.node.output())) {
    if (data_readers(weights, site.uses).size() != 2) return {};
    softmax = weights->producer;
    reading.zeroes = true;
  } else if (const auto& readers = site.uses.of(site.node.output());
             readers.size() == 2 && readers[1]->output() != nullptr &&
             weights_without_nan(readers[1]->output()) != nullptr) {
    return {};
  }
  if (!is_softmax_of_rows(softmax, site.domain)) return {};

  Value* scores = softmax->inputs[0];
  for (int step = 0; step < kMaxChain; ++step) {
    const Node* node = scores->producer;
    Value* before = node != nullptr && shapes_known(*node) && data_readers(scores, site.uses).size() == 1
                        ? reading.take(*node)
                        : nullptr;
    if (before == nullptr) break;
    scores = before;
  }
  if (reading.is_empty()) return {};
  return [=](Builder& build) {
    return reading.emit(build, [](Value* value, const Shape&) { return value; }).emit(build, scores);
  };
}

}  // namespace onnxfit
