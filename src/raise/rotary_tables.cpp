#include "raise/rotary_tables.h"

#include <algorithm>

namespace onnxfit {
namespace {

constexpr int kMaxTableVisits = 64;
constexpr int64_t kMaxElements = 1 << 23;

bool holds_equal_pairs(const Tensor& tensor, bool interleaved) {
  const int64_t width = tensor.dims.back();
  if (width % 2 != 0 || tensor.elements() > kMaxElements) return false;
  const std::vector<double> all = tensor.reals().value_or(std::vector<double>());
  for (int64_t at = 0; at < std::ssize(all); ++at) {
    const int64_t partner = interleaved ? at ^ 1 : at - at % width + (at + width / 2) % width;
    if (all[at] != all[partner]) return false;
  }
  return !all.empty();
}

bool joins_twins(const Node* node) {
  return node != nullptr && node->is("Concat") && node->inputs.size() == 2 &&
         node->inputs[0] == node->inputs[1] &&
         axis_attribute(*node, 0, node->output()->rank()) == node->output()->rank() - 1;
}

// A last axis of 2 whose entries are equal.
bool is_doubled(const Value& value) {
  const Node* node = value.producer;
  if (value.rank() == 0 || value.shape().back() != 2) return false;
  return joins_twins(node) ||
         (has_trait(node, Operator::kMoves) && (has_trait(node, Operator::kRepeats) || node->is("Tile")) &&
          node->inputs[0]->fact.shape && node->inputs[0]->rank() > 0 && node->inputs[0]->shape().back() == 1);
}

}  // namespace

bool has_equal_pairs(const Value& table, bool interleaved, const Model& model, Domain& domain) {
  std::vector<const Value*> pending = {&table};
  for (int visits = 0; !pending.empty(); ++visits) {
    const Value& value = *pending.back();
    pending.pop_back();
    if (visits == kMaxTableVisits || value.rank() == 0) return false;
    if (is_constant_weight(value, model)) {
      if (!holds_equal_pairs(value.initializer.value(), interleaved)) return false;
      continue;
    }
    const Node* node = value.producer;
    if (node == nullptr || why_opaque(*node) || !shapes_known(*node) || node->inputs.empty()) return false;
    const Value& first = *node->inputs[0];
    const bool reshapes = has_trait(node, Operator::kReshapes);
    if (interleaved ? reshapes && is_doubled(first) && value.shape().back().content() % 2 == 0
                    : joins_twins(node))
      continue;
    if (reshapes && first.rank() > 0 && first.shape().back() == value.shape().back()) {
      pending.push_back(&first);
      continue;
    }
    // The node must treat every position of the last axis alike.
    const Signature factors = node->outputs.size() == 1 ? signature_of(*node, domain) : Signature();
    const auto along = std::ranges::find_if(factors, [&](const Factor& one) {
      return one.kind == Factor::Kind::kMap && !one.positional && one.output() == value.rank() - 1;
    });
    if (along == factors.end()) return false;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (along->input(i) == kNoAxis) continue;
      if (along->input(i) != node->inputs[i]->rank() - 1) return false;
      pending.push_back(node->inputs[i]);
    }
  }
  return true;
}

}  // namespace onnxfit
