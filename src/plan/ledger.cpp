#include "plan/ledger.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace onnxfit {
namespace {

// Shards are joined one at a time, so with this many the copy adds a quarter to the value's size.
constexpr int64_t kShardsUnderBudget = 4;
constexpr int64_t kMaxShards = 64;

}  // namespace

Ledger::Ledger(const Graph& graph, Domain& domain, const Rules& rules)
    : rules_(rules),
      survey_(graph, domain),
      costs_(graph, rules.limits.target),
      most_(over_profile(domain)),
      usual_(at_point(domain.at_opt())),
      sets_outputs_aside_(&graph == &rules.model.graph() &&
                          rules.limits.target.runtime.arena != RuntimeModel::Arena::kNone),
      widths_(graph.nodes.size() + 2),
      oversize_widths_(widths_),
      shard_counts_(widths_),
      blocked_(widths_),
      set_aside_(widths_),
      stored_{std::vector(graph.nodes.size(), Storage::kWhole)} {
  for (const Node* node : graph.nodes) entries_.push_back(entry_of(*node));
  for (int position = 0; position < count(); ++position) note_results(position);
  for (std::vector<double>* changes : {&widths_, &oversize_widths_, &shard_counts_, &blocked_, &set_aside_})
    std::partial_sum(changes->begin(), changes->end(), changes->begin());
}

Ledger::Entry Ledger::entry_of(const Node& node) {
  const Operator& op = operator_of(node);
  Entry entry{.seconds = costs_.seconds(node, usual_, survey_.domain()),
              .is_view = costs_.is_view(node),
              .is_costly = op.work != nullptr,
              .is_prepared = (op.traits & Operator::kPrepared) != 0,
              .reads = values_read(node)};
  double blocked = 0;
  for (const Workspace& workspace : costs_.workspaces(node)) {
    const auto bytes = static_cast<double>(costs_.bytes(workspace.fact, most_));
    if (workspace.is_scores() && bytes > 0)
      entry.score_elements = static_cast<double>(elements_of(workspace.fact, most_));
    if (workspace.kind == Workspace::Kind::kBlocked) {
      blocked = std::max(blocked, bytes);
    } else {
      (workspace.kind == Workspace::Kind::kColumns ? entry.entry_bytes : entry.workspace_bytes) += bytes;
    }
  }
  entry.workspace_bytes += blocked;
  for (const LimitedWorkspace& workspace : limited_workspaces(rules_.limits, node)) {
    if (costs_.bytes(workspace.fact, most_) == 0) continue;
    double& excess = workspace.kind == Workspace::Kind::kColumns ? entry.entry_excess : entry.excess;
    excess = std::max(excess, static_cast<double>(elements_of(workspace.fact, most_)) /
                                  static_cast<double>(workspace.limit));
  }
  entry.must_be_cut = entry.hides_oversize() || rules_.twins.contains(&node);
  return entry;
}

void Ledger::note_results(int position) {
  Entry& entry = entries_[position];
  for (const Value* value : survey_.node(position).outputs) {
    if (value == nullptr) continue;
    const double bytes = size(value).bytes;
    const auto add = [&](std::vector<double>& changes, double amount) {
      changes[position + 1] += amount;
      changes[last_read(value) + 1] -= amount;
    };
    entry.result_bytes += bytes;
    entry.must_be_cut = entry.must_be_cut || is_oversize(value);
    add(widths_, bytes);
    if (sets_outputs_aside_ && survey_.uses().is_output(value)) {
      entry.output_bytes += bytes;
      for (std::vector<double>* changes : {&widths_, &set_aside_}) {
        changes->front() += bytes;
        changes->at(position + 1) -= bytes;
      }
    }
    const bool wants_shards = is_oversize(value) || bytes >= rules_.shards_from;
    if (const auto shards = wants_shards && survey_.can_tile(position) ? shards_for(value) : std::nullopt) {
      stored_.storage[position] = Storage::kShards;
      stored_.shards.emplace(value, *shards);
      add(oversize_widths_, is_oversize(value) ? bytes : 0);
      add(shard_counts_, 1);
      entry.touches_shards = true;
      for (const Node* reader : survey_.uses().of(value))
        entries_[survey_.position(reader)].touches_shards = true;
    } else if (is_oversize(value) || costs_.is_fused(value)) {
      add(blocked_, 1);
    }
  }
}

// The shortest constant axis that is long enough, so that the long ones are left for passes to cut.
std::optional<Shards> Ledger::shards_for(const Value* value) {
  if (survey_.uses().is_output(value) || costs_.is_fused(value)) return std::nullopt;
  std::optional<Shards> best;
  int64_t best_length = kUnbounded;
  for (int axis = 0; axis < value->rank(); ++axis) {
    const int64_t length = value->shape()[axis].constant().value_or(0);
    if (length < 2 || length >= best_length) continue;
    const double plane = size(value).elements / static_cast<double>(length);
    const auto limit = static_cast<double>(rules_.limits.element_limit("", value->type()));
    const double most = std::min(std::floor(limit / plane), static_cast<double>(length));
    if (most < 1) continue;
    const int64_t shards = std::max(ceil_div(length, static_cast<int64_t>(most)),
                                    rules_.limits.has_budget() ? kShardsUnderBudget : 2);
    if (shards > kMaxShards) continue;
    best = {axis, ceil_div(length, shards)};
    best_length = length;
  }
  return best;
}

void Ledger::set_inner(int position, double bytes, double seconds, bool must_be_cut) {
  Entry& entry = entries_[position];
  entry.inner_bytes = bytes;
  entry.seconds = seconds;
  entry.must_be_cut_inside = must_be_cut;
}

const Ledger::Size& Ledger::size(const Value* value) {
  const auto [found, added] = sizes_.try_emplace(value, Size{0, 0, 0});
  if (!added) return found->second;
  const auto is_unbounded = [&](Expr dim) { return most_(dim) == kUnbounded; };
  const bool is_known = value->fact.shape && std::ranges::none_of(value->shape(), is_unbounded);
  return found->second = {is_known ? static_cast<double>(elements_of(value->fact, most_)) : 0,
                          static_cast<double>(costs_.bytes(value, most_)),
                          static_cast<double>(costs_.bytes(value, usual_))};
}

double Ledger::usual(Expr expr) const { return static_cast<double>(std::max<int64_t>(usual_(expr), 1)); }

bool Ledger::is_oversize(const Value* value) {
  return size(value).elements > static_cast<double>(rules_.limits.element_limit(*value));
}

int Ledger::last_read(const Value* value) const {
  if (survey_.uses().is_output(value)) return static_cast<int>(survey_.graph().nodes.size());
  const std::vector<Node*>& readers = survey_.uses().of(value);
  return readers.empty() ? survey_.position(value) : survey_.position(readers.back());
}

double Ledger::uncut_bytes(int position) const {
  const Entry& at = entries_[position];
  return at.is_view ? std::max(width(position), width(position + 1))
                    : width(position) + at.new_bytes() + at.workspace_bytes + at.entry_bytes;
}

double Ledger::bytes_of_piece(const Value* value) {
  const double bytes = size(value).bytes;
  const auto shards = stored_.shards.find(value);
  if (shards == stored_.shards.end()) return bytes;
  return bytes * static_cast<double>(shards->second.size) / usual(value->shape()[shards->second.axis]);
}

}  // namespace onnxfit
