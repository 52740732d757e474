#include "analysis/sequences.h"

#include <algorithm>

#include "ops/operator.h"

namespace onnxfit {
namespace {

bool depends_on(Expr expr, Expr symbol) { return std::ranges::count(symbols_in(expr), symbol) > 0; }

// The operands of a minimum or maximum, in both orders.
std::vector<std::pair<Expr, Expr>> operands_of(Expr expr, Atom::Kind kind) {
  const Atom* atom = expr.atom();
  if (atom == nullptr || atom->kind != kind) return {};
  return {{atom->left, atom->right}, {atom->right, atom->left}};
}

// Lengths of max(min(step, total - trip * step), 0) add up to the total, once there are enough of them.
std::optional<Expr> sum_of_lengths(Expr length, Expr trip, Expr count, Domain& domain) {
  const std::span<const Term> terms = length.terms();
  if (terms.empty()) return std::nullopt;
  for (const Atom* atom : terms.front().atoms) {
    const std::optional<Expr> times = exact_div(length, Expr::of(atom));
    if (!times || depends_on(*times, trip)) continue;
    std::vector candidates = operands_of(Expr::of(atom), Atom::Kind::kMax);
    if (domain.ranges().lower(Expr::of(atom)) >= 0) candidates.emplace_back(Expr::of(atom), 0);
    for (const auto& [unclamped, least] : candidates) {
      for (const auto& [step, rest] : operands_of(unclamped, Atom::Kind::kMin)) {
        const Expr total = rest + trip * step;
        if (least == 0 && !depends_on(step, trip) && !depends_on(total, trip) &&
            domain.assume_at_most(0, step) && domain.assume_at_most(0, total))
          return minimum(total, count * step) * *times;
      }
    }
  }
  return std::nullopt;
}

std::optional<Pieces> pieces_of(const Value& piece, Expr trip, Expr count, Domain& domain) {
  if (!piece.fact.shape || piece.fact.declared) return std::nullopt;
  Pieces pieces{piece.type(), count, piece.shape()};
  for (int axis = 0; axis < piece.rank(); ++axis) {
    Expr& size = pieces.shape[axis];
    if (depends_on(size, trip)) {
      const std::optional<Expr> sum = sum_of_lengths(size, trip, count, domain);
      if (!sum || pieces.ragged_axis) return std::nullopt;
      size = *sum;
      pieces.ragged_axis = axis;
    }
    if (!domain.holds_for_the_run(size) && domain.conditional_depth == 0) return std::nullopt;
  }
  return pieces;
}

}  // namespace

void follow_sequences(const Node& loop, const Graph& body, Expr trip, Expr count, Domain& domain) {
  std::optional<Uses> uses;
  for (size_t i = 2; i < loop.inputs.size(); ++i) {
    const std::shared_ptr<const Pieces> empty = loop.inputs[i]->fact.pieces;
    if (!empty || empty->count != 0) continue;
    if (!uses) uses.emplace(body);
    Value* before = body.inputs[i];
    Value* after = body.outputs.at(i - 1);
    const Node* step = after->producer;
    if (!uses->of(after).empty() || (after != before && (step == nullptr || uses->only(before) != step)))
      continue;
    std::optional<Pieces> pieces;
    if (after == before || arithmetic_of(step) == Operator::Arithmetic::kIdentity) {
      pieces = *empty;
    } else if (step->is("SequenceInsert") && step->input(1) != nullptr && step->input(2) == nullptr) {
      pieces = pieces_of(*step->inputs[1], trip, count, domain);
    }
    if (!pieces) continue;
    // What it holds is counted once, outside.
    before->fact.pieces = after->fact.pieces = empty;
    if (Value* result = loop.output(i - 2)) result->fact.pieces = std::make_shared<Pieces>(*pieces);
  }
}

}  // namespace onnxfit
