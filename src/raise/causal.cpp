#include "raise/causal.h"

#include <algorithm>
#include <map>

#include "ops/constant.h"

namespace onnxfit {
namespace {

// Masks take a few nodes. This bounds the recursion on anything else.
constexpr int kMaxVisits = 64;

// A tensor whose elements are their own row or column number, plus `shift`.
struct Position {
  bool is_row;
  int64_t shift;
};

class Reader {
 public:
  Reader(Expr rows, Expr columns) : rows_(rows), columns_(columns) {}

  std::optional<Zones> zones(const Value* value) {
    if (const auto scalar = value->fact.constant_scalar()) return Zones{*scalar, *scalar};
    const Node* node = value->producer;
    if (node == nullptr || !node->domain.empty() || why_opaque(*node) || !shapes_known(*node) ||
        ++visits_ > kMaxVisits)
      return std::nullopt;
    if (node->is("ConstantOfShape")) {
      const auto* fill = node->find<Tensor>("value");
      const std::optional<double> scalar = fill != nullptr ? fact_of(*fill).constant_scalar() : 0;
      return scalar ? std::optional(Zones{*scalar, *scalar}) : std::nullopt;
    }
    if (node->is("Expand") || node->is("Identity") ||
        (has_trait(node, Operator::kReshapes) && is_full(value) && is_full(node->inputs[0]))) {
      return zones(node->inputs[0]);
    }
    if (node->is("Trilu")) return triangle(*node);
    if (const auto compared = comparison(*node)) return compared;
    if (!has_trait(node, Operator::kElementwise)) return std::nullopt;
    Contents earlier;
    Contents later;
    for (const Value* input : std::span(node->inputs).first(node->is("CastLike") ? 1 : node->inputs.size())) {
      const std::optional<Zones> operand = input != nullptr ? zones(input) : std::nullopt;
      if (!operand) return std::nullopt;
      earlier.push_back(element(input, operand->earlier));
      later.push_back(element(input, operand->later));
    }
    const std::optional<double> first = evaluate(*node, earlier);
    const std::optional<double> second = evaluate(*node, later);
    return first && second ? std::optional(Zones{*first, *second}) : std::nullopt;
  }

 private:
  static Element element(const Value* value, double number) {
    return is_floating(value->type()) ? Element{0, 1, number}
                                      : Element{static_cast<int64_t>(std::clamp(number, -0x1p62, 0x1p62))};
  }

  static std::optional<double> evaluate(const Node& node, const Contents& operands) {
    Domain none;
    const Evaluate rule = evaluator_of(node.op);
    const std::optional<Element> result = rule != nullptr ? rule(Infer(node, none), operands) : std::nullopt;
    return result ? Fact{node.output()->type(), Shape(), Contents{*result}}.constant_scalar() : std::nullopt;
  }

  bool is_full(const Value* value) const {
    return value->rank() >= 2 && value->shape().back() == columns_ &&
           value->shape()[value->rank() - 2] == rows_;
  }

  std::optional<Zones> triangle(const Node& node) {
    const std::optional<Zones> all = zones(node.inputs[0]);
    const std::optional<double> diagonal =
        node.input(1) != nullptr ? node.inputs[1]->fact.constant_scalar() : 0;
    const bool upper = node.get<int64_t>("upper", 1) != 0;
    if (!all || !is_full(node.output()) || diagonal != (upper ? 1 : 0)) return std::nullopt;
    return upper ? Zones{0, all->later} : Zones{all->earlier, 0};
  }

  std::optional<Position> position(const Value* value) {
    const Shape& shape = value->shape();
    const bool is_row = !shape.empty() && shape.back() == 1;
    const Expr length = is_row ? rows_ : columns_;
    if (std::ssize(shape) < (is_row ? 2 : 1) || shape[shape.size() - (is_row ? 2 : 1)] != length ||
        product(shape) != length)
      return std::nullopt;
    Expr shift;
    for (const Node* node = value->producer; node != nullptr && ++visits_ <= kMaxVisits;
         node = node->inputs[0]->producer) {
      const auto integer = [&](size_t input) {
        return node->inputs[input]->fact.integers().value_or(Shape());
      };
      if (node->is("Range") && integer(0).size() == 1 && integer(2) == Shape{1}) {
        const auto total = (shift + integer(0)[0]).constant();
        return total ? std::optional(Position{is_row, *total}) : std::nullopt;
      }
      if (node->is("Add") && integer(1).size() == 1) {
        shift = shift + integer(1)[0];
      } else if (!has_trait(node, Operator::kReshapes)) {
        break;
      }
    }
    return std::nullopt;
  }

  std::optional<Zones> comparison(const Node& node) {
    // As left <= right + allowance, or the opposite.
    static const std::map<std::string, std::pair<int64_t, bool>> kForms = {{"LessOrEqual", {0, true}},
                                                                           {"Less", {-1, true}},
                                                                           {"Greater", {0, false}},
                                                                           {"GreaterOrEqual", {-1, false}}};
    const auto form = kForms.find(node.op);
    const auto left = form != kForms.end() ? position(node.inputs[0]) : std::nullopt;
    const auto right = left ? position(node.inputs[1]) : std::nullopt;
    if (!left || !right || left->is_row == right->is_row) return std::nullopt;
    const Expr gap = Expr(right->shift) - left->shift + form->second.first;
    if (gap != (left->is_row ? -1 : 0)) return std::nullopt;
    return left->is_row == form->second.second ? Zones{0, 1} : Zones{1, 0};
  }

  Expr rows_, columns_;
  int visits_ = 0;
};

}  // namespace

std::optional<Zones> zones_of(const Value* value, Expr rows, Expr columns) {
  return Reader(rows, columns).zones(value);
}

}  // namespace onnxfit
