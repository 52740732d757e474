#include "tile/survey.h"

#include <algorithm>

namespace onnxfit {
namespace {

constexpr size_t kMaxInnerCuts = 8;

bool is_own_symbol(const Value* value, Expr dim, const Domain& domain) {
  return dim.is_symbol() && domain.source(dim).value == value;
}

}  // namespace

Survey::Survey(const Graph& graph, Domain& domain)
    : graph_(graph),
      domain_(domain),
      uses_(graph),
      quantized_groups_(graph, uses_),
      notes_(graph.nodes.size()) {
  for (const Node* node : graph.nodes) positions_.emplace(node, positions_.size());
}

int Survey::position(const Value* value) const {
  const auto found = positions_.find(value->producer);
  return found == positions_.end() ? -1 : found->second;
}

bool Survey::can_tile(int position) {
  std::optional<bool>& known = notes_[position].can_tile;
  if (known) return *known;
  const Node& at = node(position);
  if (!shapes_known(at)) return known.emplace(false);
  for (const Value* output : at.outputs) {
    // Other sizes are read from this result at run time.
    const auto is_own = [&](Expr dim) { return is_own_symbol(output, dim, domain_); };
    if (output != nullptr && std::ranges::any_of(output->shape(), is_own)) return known.emplace(false);
  }
  return known.emplace(has_trait(&at, Operator::kReshapes) || !signature(position).empty());
}

const Signature& Survey::signature(int position) {
  std::optional<Signature>& known = notes_[position].signature;
  if (known) return *known;
  std::erase_if(known.emplace(signature_of(node(position), domain_)),
                [&](const Factor& factor) { return !quantized_groups_.allows(node(position), factor); });
  return *known;
}

const std::vector<Transfer>& Survey::transfers(int position, size_t output, const Cut& cut) {
  auto& bucket = notes_[position].transfers[cut.hash() * 31 + output];
  for (const auto& [known, transfers] : bucket) {
    if (known == cut) return transfers;
  }
  std::vector<Transfer>& found = bucket.emplace_back(cut, std::vector<Transfer>()).second;
  const Node& at = node(position);
  if (!can_tile(position)) return found;
  if (has_trait(&at, Operator::kReshapes)) {
    if (const auto source = reshape_cut(cut, at.output()->shape(), at.inputs[0]->shape())) {
      Factor factor = map_factor({source->cut.axis}, {cut.axis});
      factor.window = {.up = source->down, .down = source->up};
      found.push_back({factor, {source->cut}, {cut}});
      found.back().inputs.resize(at.inputs.size());
    }
    return found;
  }
  for (const Factor& factor : signature(position)) {
    if (factor.output(output) != cut.axis) continue;
    if (auto transfer = transfer_by(at, factor, cut)) found.push_back(std::move(*transfer));
  }
  return found;
}

std::vector<Cut> Survey::cuts_of(const Value* value) const {
  std::vector<Cut> cuts;
  for (int axis = 0; axis < value->rank(); ++axis) {
    if (domain_.ranges().upper(value->shape()[axis]) > 1) cuts.push_back(Cut::along(*value, axis));
  }
  if (const auto found = inner_cuts_.find(value); found != inner_cuts_.end()) {
    cuts.insert(cuts.end(), found->second.begin(), found->second.end());
  }
  return cuts;
}

std::vector<Cut> Survey::result_cuts(int position) {
  const Node& at = node(position);
  std::vector<Cut> inner;
  const auto add = [&](const Cut& cut) {
    const bool is_new = !cut.is_plain() && std::ranges::count(inner, cut) == 0;
    if (is_new && inner.size() < kMaxInnerCuts) inner.push_back(cut);
  };
  if (has_trait(&at, Operator::kReshapes)) {
    for (const Cut& cut : cuts_of(at.inputs[0])) {
      if (const auto result = reshape_cut(cut, at.inputs[0]->shape(), at.output()->shape())) add(result->cut);
    }
  }
  for (const Factor& factor : signature(position)) {
    for (size_t i = 0; i < at.inputs.size() && !factor.positional && factor.output() != kNoAxis; ++i) {
      const auto found = inner_cuts_.find(at.inputs[i]);
      if (found == inner_cuts_.end()) continue;
      for (const Cut& cut : found->second) {
        if (cut.axis == factor.input(i)) add({factor.output(), cut.outer, cut.extent, cut.inner});
      }
    }
  }
  return inner;
}

const std::vector<Transfer>& Survey::modes(int position) {
  std::optional<std::vector<Transfer>>& known = notes_[position].modes;
  if (known) return *known;
  std::vector<Transfer> modes;
  const Node& at = node(position);
  if (!can_tile(position)) return known.emplace();
  for (; with_inner_cuts_ <= position; ++with_inner_cuts_) {
    if (can_tile(with_inner_cuts_))
      inner_cuts_[node(with_inner_cuts_).output()] = result_cuts(with_inner_cuts_);
  }
  for (const Cut& cut : cuts_of(at.output())) {
    const std::vector<Transfer>& found = transfers(position, 0, cut);
    modes.insert(modes.end(), found.begin(), found.end());
  }
  for (const Factor& factor : signature(position)) {
    if (factor.kind != Factor::Kind::kReduce) continue;
    std::vector<Cut> seen;
    for (size_t i = 0; i < at.inputs.size(); ++i) {
      if (factor.input(i) == kNoAxis) continue;
      for (Cut cut : cuts_of(at.inputs[i])) {
        if (std::exchange(cut.axis, 0) != factor.input(i) || std::ranges::count(seen, cut) > 0) continue;
        seen.push_back(cut);
        if (auto transfer = transfer_by(at, factor, cut)) modes.push_back(std::move(*transfer));
      }
    }
  }
  return known.emplace(std::move(modes));
}

Interval Survey::slack(Expr extent, Expr units, int64_t step) {
  const auto [found, added] = slacks_[extent][units].try_emplace(step);
  if (added) found->second = domain_.ranges().bounds(extent - units * step);
  return found->second;
}

}  // namespace onnxfit
