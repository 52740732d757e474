#include "ops/progression.h"

namespace onnxfit {
namespace {

constexpr int kMaxDepth = 8;
constexpr int64_t kMaxElements = 1 << 20;
// Far from any overflow.
constexpr int64_t kLargest = int64_t{1} << 30;

bool is_moderate(int64_t number) { return number > -kLargest && number < kLargest; }

std::optional<Progression> progression_in(const Tensor& tensor) {
  if (tensor.elements() == 0 || tensor.elements() > kMaxElements) return std::nullopt;
  const Integers all = tensor.integers().value_or(Integers{kLargest});
  if (!std::ranges::all_of(all, is_moderate)) return std::nullopt;
  const int64_t step = all.size() > 1 ? all[1] - all[0] : 0;
  const auto breaks = [&](int64_t a, int64_t b) { return b - a != step; };
  return std::ranges::adjacent_find(all, breaks) == all.end() ? std::optional(Progression{all[0], step}) : std::nullopt;
}

std::optional<Expr> only_integer(const Value& value) {
  const Shape all = value.fact.integers().value_or(Shape());
  return all.size() == 1 && is_moderate(all[0].constant().value_or(0)) ? std::optional(all[0]) : std::nullopt;
}

std::optional<Progression> follow(const Value& value, const Model& model, Domain& domain, int depth) {
  if (is_constant_weight(value, model)) return progression_in(value.initializer.value());
  const Node* node = value.producer;
  if (depth == kMaxDepth || node == nullptr || why_opaque(*node) || !shapes_known(*node) || node->outputs.size() != 1)
    return std::nullopt;
  if (node->is("Range")) {
    const std::optional<Expr> start = only_integer(*node->inputs[0]);
    const std::optional<int64_t> step = only_integer(*node->inputs[2]).value_or(0).constant();
    return start && step && step != 0 ? std::optional(Progression{*start, *step}) : std::nullopt;
  }
  const Operator& op = operator_of(*node);
  const auto first = [&] { return follow(*node->inputs[0], model, domain, depth + 1); };
  if (has_trait(node, Operator::kReshapes)) return first();
  if (op.arithmetic == Operator::Arithmetic::kAdd && value.type() == DataType::kInt64) {
    const std::optional<Expr> added = only_integer(*node->inputs[1]);
    const std::optional<Progression> before = added ? first() : std::nullopt;
    return before && added ? std::optional(Progression{before->start + *added, before->step}) : std::nullopt;
  }
  const std::optional<Progression> whole = op.stretches != nullptr && node->inputs[0]->rank() == 1 ? first() : std::nullopt;
  const std::vector<Stretch> taken = whole ? op.stretches(*node, 0, domain) : std::vector<Stretch>();
  if (!whole || taken.empty() || !is_moderate(taken[0].step) || !is_moderate(whole->step * taken[0].step)) return std::nullopt;
  return Progression{whole->start + taken[0].start * whole->step, whole->step * taken[0].step};
}

}  // namespace

std::optional<Progression> progression_of(const Value& value, const Model& model, Domain& domain) {
  return is_floating(value.type()) ? std::nullopt : follow(value, model, domain, 0);
}

}  // namespace onnxfit
