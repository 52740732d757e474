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
      lifetimes_(lifetimes_of(graph, over_profile(domain))),
      notes_(graph.nodes.size()) {
  for (const Node* node : graph.nodes) positions_.emplace(node, positions_.size());
  for (const Lifetime& lifetime : lifetimes_) {
    lifetime_index_.emplace(lifetime.value, lifetime_index_.size());
    if (is_interface(lifetime.value)) interface_bytes_ += static_cast<double>(lifetime.bytes);
    if (position(lifetime.value) < 0) input_bytes_ += static_cast<double>(lifetime.bytes);
  }
}

int Survey::position(const Value* value) const {
  const auto found = positions_.find(value->producer);
  return found == positions_.end() ? -1 : found->second;
}

const Lifetime* Survey::lifetime(const Value* value) const {
  const auto found = lifetime_index_.find(value);
  return found == lifetime_index_.end() ? nullptr : &lifetimes_[found->second];
}

double Survey::usual(Expr expr) const {
  return static_cast<double>(std::max<int64_t>(domain_.at_opt()(expr), 1));
}

const Survey::Size& Survey::size(const Value* value) {
  const auto [found, added] = sizes_.try_emplace(value, Size{0, 0, 0});
  if (!added || !value->fact.shape) return found->second;
  const double width = bit_width(value->type()) / 8.0;
  Size size{1, width, width};
  for (const Expr dim : value->shape()) {
    const int64_t most = std::max<int64_t>(domain_.ranges().upper(dim), 0);
    if (most == kUnbounded) return found->second;
    size.elements *= static_cast<double>(most);
    size.usual_bytes *= usual(dim);
  }
  size.bytes *= size.elements;
  return found->second = size;
}

double Survey::seconds(int position) {
  std::optional<double>& known = notes_[position].seconds;
  if (known) return *known;
  const Node& at = node(position);
  double bytes = 0;
  for (const Values* side : {&at.inputs, &at.outputs}) {
    for (const Value* value : *side) bytes += value != nullptr ? size(value).usual_bytes : 0;
  }
  double arithmetic = 0;
  if (const auto work = operator_of(at).work; work != nullptr && shapes_known(at)) {
    const double width = std::max(bit_width(at.output()->type()), 8) / 8.0;
    arithmetic = size(at.output()).usual_bytes / width * usual(work(at, domain_)) * kSecondsPerMultiplyAdd;
  }
  return known.emplace(has_trait(&at, Operator::kReshapes) ? 0 : bytes * kSecondsPerByte + arithmetic);
}

double Survey::total_seconds() {
  double total = 0;
  for (int position = 0; position < std::ssize(notes_); ++position)
    total += seconds(position) + kSecondsPerLaunch;
  return total;
}

double Survey::scratch_bytes(int position) {
  const Node& at = node(position);
  return has_trait(&at, Operator::kRearranges) && shapes_known(at)
             ? size(at.inputs[0]).bytes + size(at.output()).bytes
             : 0;
}

bool Survey::can_tile(int position) {
  const Node& at = node(position);
  if (!shapes_known(at)) return false;
  for (const Value* output : at.outputs) {
    // Other sizes are read from this result at run time.
    const auto is_own = [&](Expr dim) { return is_own_symbol(output, dim, domain_); };
    if (output != nullptr && std::ranges::any_of(output->shape(), is_own)) return false;
  }
  return has_trait(&at, Operator::kReshapes) || !signature(position).empty();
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

void Survey::find_cuts(int position) {
  if (can_tile(position)) inner_cuts_[node(position).output()] = result_cuts(position);
}

const std::vector<Transfer>& Survey::modes(int position) {
  std::optional<std::vector<Transfer>>& known = notes_[position].modes;
  if (known) return *known;
  std::vector<Transfer> modes;
  const Node& at = node(position);
  if (!can_tile(position)) return known.emplace();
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
