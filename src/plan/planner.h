// The stages of one graph, and the routes that they make from its first place to its last.
//
// Stages are found for a falling series of bounds that the graph alone decides. So the routes never depend on
// a budget, and a larger budget can only admit more of them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "plan/stage.h"
#include "support/progress.h"

namespace onnxfit {

class Planner;

// Nodes that are in none of its stages run whole.
struct Route {
  struct Leg {
    Planner* planner;
    Goal goal;
    std::vector<const Stage*> stages;  // in order
  };
  std::vector<Leg> legs;  // one for each graph that it cuts, inner ones first
  Stage::Cost cost;
};

class Planner {
 public:
  Planner(Graph& graph, Domain& domain, const Rules& rules);

  // Finds stages for ever lower bounds, until one fails or they reach `enough` bytes.
  void explore(double enough, const Progress& progress);

  std::optional<Route> fastest(const Goal& goal);
  // The least bound that some route keeps; infinite if none keeps the element limit.
  double least_bytes(bool may_cut_again) const;
  // The bounds that are worth a route of their own, from the highest down.
  std::vector<double> bounds(bool may_cut_again) const;
  // The node that no route within the goal gets past.
  std::pair<Ledger*, int> bottleneck(const Goal& goal);

  Graph& graph() { return graph_; }
  Ledger& ledger() { return ledger_; }
  double uncut_seconds() const { return uncut_.seconds; }

 private:
  bool reach(const Goal& goal);
  bool reach_past(int position, const Goal& goal);
  int bridge(int position, const Goal& goal, std::vector<bool>& reached);
  std::vector<int> narrower_places(int from, int step, const std::function<bool(int)>& is_usable);
  double bytes_made(int begin, int end, double* largest);
  const Stage* add_stage(int begin, int end, double bound, double share);
  bool is_cheap(const Stage& stage, const Stage::Cost& cost) const;
  Goal inner_goal(int position, const Goal& goal) const;
  std::optional<Route> run_whole(int position, const Goal& goal);
  void add_whole_graph_stages();

  Graph& graph_;
  Ledger ledger_;
  Plan scratch_;
  std::map<int, std::vector<std::unique_ptr<Planner>>> inner_;  // by the position of their node
  std::deque<Stage> stages_;
  std::vector<std::vector<const Stage*>> from_;     // by their first place
  std::map<std::pair<int, int>, double> attempts_;  // the last allowance between two places
  Stage::Cost uncut_;
  bool must_be_cut_ = false;
};

}  // namespace onnxfit
