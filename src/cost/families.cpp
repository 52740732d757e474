#include "cost/families.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

// The value's size, without its constant factor.
Expr formula_of(const Value& value) {
  const Expr size = value.fact.shape ? product(value.shape()) : 0;
  return size.constant() ? 1 : floor_div(size, size.content());
}

bool has_difference(const Value& value) {
  const auto subtracts = [](const Term& term) { return term.coefficient < 0 && !term.atoms.empty(); };
  return value.fact.shape && std::ranges::any_of(value.shape(), [&](Expr size) {
           return std::ranges::any_of(size.terms(), subtracts);
         });
}

}  // namespace

int64_t peak_by_families(const Timeline& timeline, const Measure& measure, bool has_many_shapes) {
  // Most of a tensor, or what lies between two borders in it, is plainly no larger than it.
  std::unordered_map<Expr, Expr> families;
  const auto family_of = [&](const Value& value) {
    const Node* node = value.producer;
    const Value* operand = has_trait(node, Operator::kMoves) ? node->input(0) : nullptr;
    const Expr own = formula_of(value);
    if (operand == nullptr || families.contains(own)) return families.try_emplace(own, own).first->second;
    const int64_t part = elements_of(value.fact, measure);
    const int64_t whole = elements_of(operand->fact, measure);
    const auto parent = families.find(formula_of(*operand));
    const bool is_crop =
        parent != families.end() && part <= whole && (part > whole / 2 + whole / 16 || has_difference(value));
    return families.try_emplace(own, is_crop ? parent->second : own).first->second;
  };

  struct Use {
    int64_t live = 0, peak = 0;
  };
  std::unordered_map<Expr, Use> uses;
  std::vector<std::vector<std::pair<Expr, int64_t>>> freed(timeline.buffers.size() + 1);
  Expr family = 1;
  for (size_t i = 0; i < timeline.buffers.size(); ++i) {
    const Buffer& buffer = timeline.buffers[i];
    for (const auto& [owner, bytes] : freed[i]) uses[owner].live -= bytes;
    if (buffer.value != nullptr && has_many_shapes) family = family_of(*buffer.value);
    // The caller's tensors share with none.
    const bool is_end = buffer.kind == Buffer::Kind::kInput || buffer.kind == Buffer::Kind::kOutput;
    Use& use = uses[is_end ? 0 : family];
    use.live = saturating_add(use.live, buffer.bytes);
    use.peak = std::max(use.peak, use.live);
    if (!is_end) freed[buffer.freed].emplace_back(family, buffer.bytes);
  }
  int64_t total = 0;
  for (const auto& [formula, use] : uses) total = saturating_add(total, use.peak);
  return total;
}

}  // namespace onnxfit
