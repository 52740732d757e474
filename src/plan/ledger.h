// The bytes and seconds of one graph as it stands, each worked out once. Weights and inputs are left out.
//
// A place is a point in the order of the nodes: place p is just before the node at position p.
#pragma once

#include <unordered_set>
#include <vector>

#include "cost/costs.h"
#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// All that the planner is told. The budget's size is not among it.
struct Rules {
  const Model& model;
  Limits limits;
  bool exact_only = false;
  std::unordered_set<const Node*> twins =
      {};                         // recompute a value, which runtimes would undo if they ran whole
  double shards_from = INFINITY;  // the bytes from which a stored value is kept in shards
  double longest_stage = 1;       // as a share of the main graph's time
};

class Ledger {
 public:
  struct Size {
    double elements, bytes;  // upper bounds over the profile
    double usual_bytes;      // at the opt shape
  };
  struct Entry {
    double seconds = 0;  // at the opt shape, without the time that any node takes
    double result_bytes = 0;
    double output_bytes = 0;  // of those, what every place counts already
    double workspace_bytes = 0;
    double entry_bytes = 0;     // more workspace, which is for one entry of the batch at a time
    double inner_bytes = 0;     // of its subgraphs, uncut
    double score_elements = 0;  // inside it
    double excess = 0;          // of its workspaces, the largest multiple of its limit
    double entry_excess = 0;    // likewise, of those for one entry of the batch
    bool must_be_cut = false;
    bool must_be_cut_inside = false;  // a node of its subgraphs
    bool touches_shards = false;
    bool is_view = false, is_costly = false, is_prepared = false;
    Values reads;

    bool hides_oversize() const { return excess > 1 || entry_excess > 1; }
    double new_bytes() const { return result_bytes - output_bytes; }
  };

  Ledger(const Graph& graph, Domain& domain, const Rules& rules);

  Survey& survey() { return survey_; }
  const Costs& costs() const { return costs_; }
  const Rules& rules() const { return rules_; }
  int count() const { return static_cast<int>(entries_.size()); }
  const Entry& entry(int position) const { return entries_[position]; }
  void set_inner(int position, double bytes, double seconds, bool must_be_cut);

  const Size& size(const Value* value);
  double usual(Expr expr) const;
  bool is_oversize(const Value* value);
  // The position of its last reader; `count()` for an output.
  int last_read(const Value* value) const;

  // The bytes that are alive at a place.
  double width(int place) const { return widths_[place]; }
  // Of those, the outputs that are yet to be computed.
  double set_aside(int place) const { return set_aside_[place]; }
  // Whether all of them can be stored.
  bool is_passable(int place) const { return blocked_[place] == 0; }
  bool has_shards(int place) const { return shard_counts_[place] > 0; }
  double oversize_width(int place) const { return oversize_widths_[place]; }
  // While the node runs whole, without its subgraphs.
  double uncut_bytes(int position) const;
  // Whether the node can be left as it is, but for its subgraphs.
  bool may_stay(int position) const {
    return !entry(position).must_be_cut && !entry(position).touches_shards;
  }
  bool can_run_whole(int position) const { return may_stay(position) && !entry(position).must_be_cut_inside; }

  // Says how each result exists when it is stored: whole, or in shards.
  const Plan& stored() const { return stored_; }
  double bytes_of_piece(const Value* value);

 private:
  Entry entry_of(const Node& node);
  std::optional<Shards> shards_for(const Value* value);
  void note_results(int position);

  const Rules& rules_;
  Survey survey_;
  Costs costs_;
  Measure most_, usual_;
  // An arena seldom has space for an output where it had other tensors. So outputs count from the start, and
  // smaller tiles gain even if the outputs are the peak.
  bool sets_outputs_aside_;
  std::vector<Entry> entries_;
  std::unordered_map<const Value*, Size> sizes_;
  std::vector<double> widths_, oversize_widths_, shard_counts_, blocked_, set_aside_;
  Plan stored_;
};

}  // namespace onnxfit
