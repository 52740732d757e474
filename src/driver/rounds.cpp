#include "driver/rounds.h"

#include <algorithm>

#include "analysis/inference.h"
#include "analysis/memory.h"
#include "driver/inspect.h"
#include "rewrite/shapes.h"
#include "support/units.h"
#include "tile/emit.h"
#include "tile/explain.h"
#include "tile/loops.h"
#include "tile/planner.h"
#include "tile/quantized.h"

namespace onnxfit {
namespace {

// Each round can cut the tiles of the one before along another axis.
constexpr int kMaxRounds = 3;
// A tensor that takes less than this share of the budget is never cut.
constexpr int64_t kSmallShare = 160;
// Bounds on tiles of tiles can be wider than their plan foresaw. The second try leaves room for that.
constexpr double kSecondAim = 0.75;

// Emission makes new nodes and changes none, so the lists of nodes are all that there is to restore.
class Checkpoint {
 public:
  explicit Checkpoint(Model& model) {
    for (Graph* graph : all_graphs(model.graph())) graphs_.emplace_back(graph, *graph);
  }

  void restore() const {
    for (const auto& [graph, saved] : graphs_) {
      *graph = saved;
      for (Node* node : graph->nodes) {
        for (Value* output : node->outputs) {
          if (output != nullptr) output->producer = node;
        }
      }
    }
  }

 private:
  std::vector<std::pair<Graph*, Graph>> graphs_;
};

// A Gather gives tiles shapes that ONNX Runtime can infer. Its optimizer then adds Reshapes beside their
// quantisations, and may not load the result.
bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const Node* node) { return has_trait(node, Operator::kDequantizes); });
}

void keep_first_regions(Plan& plan, size_t count) {
  for (; plan.regions.size() > count; plan.regions.pop_back()) {
    for (const int position : plan.regions.back().nodes) plan.storage[position] = Storage::kWhole;
  }
}

class Rounds {
 public:
  explicit Rounds(Compilation& compilation)
      : model_(compilation.model),
        domain_(compilation.domain),
        settings_(compilation.settings),
        limits_(compilation.limits_before_guard()),
        uncut_(model_),
        most_records_(static_cast<size_t>(compilation.journal.room())) {}

  std::vector<RewriteRecord> run() {
    const int64_t budget = live_budget(model_, limits_);
    if (limits_.memory && budget <= 0) {
      throw DoesNotFit(fmt::format(
          "the weights alone take {}, and the budget is {}; raise --memory, or halve them with --fp16",
          format_bytes(*limits_.memory - budget), format_bytes(settings_.limits.memory.value_or(0))));
    }
    if (fits()) return std::move(records_);
    // A second cut has less room inside a Loop, whose stacked results stay whole.
    may_loop_ = false;
    if (has_looped_ && fits()) return std::move(records_);
    throw DoesNotFit(explanation());
  }

 private:
  enum class Outcome { kFits, kMissed, kNoPlan };

  // Leaves the model uncut if it does not.
  bool fits() {
    for (const double aim : {1.0, kSecondAim}) {
      const Outcome outcome = cut(aim);
      if (outcome == Outcome::kFits) return true;
      if (!records_.empty()) start_again();
      if (outcome == Outcome::kNoPlan) break;
    }
    return false;
  }

  // The goals of each graph, inner graphs first. Theirs is what the outer ones leave, and only an estimate.
  std::vector<std::pair<Graph*, TileGoals>> goals(double aim) const {
    const auto scaled = [&](int64_t amount) { return whole_number(static_cast<double>(amount) * aim); };
    TileGoals main{settings_.limits, 0, settings_.exact_only};
    if (limits_.memory)
      main.live_bytes = static_cast<double>(std::max<int64_t>(scaled(live_budget(model_, limits_)), 1));
    if (aim < 1) main.limits.max_elements = scaled(limits_.element_limit(""));
    std::vector<std::pair<Graph*, TileGoals>> all = {{&model_.graph(), main}};
    const Measure measure = over_profile(domain_);
    for (size_t i = 0; i < all.size(); ++i) {
      const Graph& graph = *all[i].first;
      const double budget = all[i].second.live_bytes;
      if (std::ranges::all_of(graph.nodes, [](const Node* node) { return node->subgraphs().empty(); }))
        continue;
      for (const MemoryUse::Step& step : memory_use(graph, measure).steps) {
        for (Graph* subgraph : reachable_subgraphs(*step.node)) {
          const int64_t outside = step.live_bytes - memory_use(*subgraph, measure).peak_live_bytes;
          all.emplace_back(subgraph, main).second.live_bytes =
              std::clamp(budget - static_cast<double>(outside), budget / 4, budget);
        }
      }
    }
    std::ranges::reverse(all);
    return all;
  }

  Outcome cut(double aim) {
    bool was_promised = true;  // by the plans of the latest round
    for (int round = 0; round < kMaxRounds; ++round) {
      const size_t before = records_.size();
      const bool follows_promise = std::exchange(was_promised, true) && round > 0;
      const Outcome failure = follows_promise ? Outcome::kMissed : Outcome::kNoPlan;
      for (auto [graph, goal] : goals(aim)) {
        goal.is_first_cut = round == 0;
        Survey survey(*graph, domain_);
        Plan plan = plan_tiles(survey, goal, settings_.progress);
        plan.orders_by_data = limits_.target.tensorrt && limits_.memory && !is_quantized(*graph);
        const bool loops = may_loop_ && choose_loops(model_, plan, survey, goal);
        was_promised = was_promised && keeps_goals(plan, goal);
        const bool is_hopeless = !keeps_goals(plan, goal) && plan.stores_too_much &&
                                 (plan.largest > 0 || graph == &model_.graph());
        if (is_hopeless || plan.nodes > kMaxTiledNodes) return failure;
        has_looped_ = has_looped_ || loops;
        keep_first_regions(plan, most_records_ - records_.size());
        if (!plan.regions.empty())
          std::ranges::move(emit_plan(model_, *graph, survey, plan, settings_.progress),
                            std::back_inserter(records_));
      }
      if (records_.size() == most_records_) return Outcome::kFits;
      // What is left then is of unknown size, or an input, and the check of the written file names it.
      if (records_.size() == before) return was_promised ? Outcome::kFits : failure;
      remove_unused(model_.graph());
      round_beside_moves(model_, domain_);  // here too, so that what it adds is counted
      Domain next = infer(model_, settings_.profile);
      // If this is the last round, what its inference assumed was used for no rewrite.
      if (keeps_limits(model_, next, limits_)) return Outcome::kFits;
      adopt(std::move(next));
      const int64_t budget = live_budget(model_, limits_);
      detach_shapes_of(model_, domain_, [&](const Value& value) {
        return is_large(value, domain_, limits_, budget, kSmallShare);
      });
    }
    return was_promised ? Outcome::kMissed : Outcome::kNoPlan;
  }

  void adopt(Domain next) {
    next.inherit(domain_);
    domain_ = std::move(next);
  }

  void start_again() {
    uncut_.restore();
    records_.clear();
    adopt(infer(model_, settings_.profile));
  }

  // In terms of the user's own tensors.
  std::string explanation() {
    for (const auto& [graph, goal] : goals(1)) {
      Survey survey(*graph, domain_);
      const Plan plan = plan_tiles(survey, goal, settings_.progress);
      if (plan.nodes > kMaxTiledNodes) {
        return fmt::format(
            "these limits need {} nodes in tiles, and onnxfit emits at most {}; raise --max-elements or "
            "--memory",
            format_count(plan.nodes), format_count(kMaxTiledNodes));
      }
      if (!keeps_goals(plan, goal)) {
        return explain_failure(survey, plan, goal,
                               static_cast<double>(settings_.limits.memory.value_or(0)) - goal.live_bytes);
      }
    }
    return "the tiles, with the sizes and constants that place them, would pass the limits; raise "
           "--max-elements or --memory a little";
  }

  Model& model_;
  Domain& domain_;
  const FitSettings& settings_;
  Limits limits_;
  Checkpoint uncut_;
  std::vector<RewriteRecord> records_;
  size_t most_records_;
  bool may_loop_ = true;
  bool has_looped_ = false;
};

}  // namespace

int64_t live_budget(const Model& model, const Limits& limits) {
  return limits.memory ? *limits.memory - weight_bytes(model.graph()) : 0;
}

bool is_large(const Value& value, const Domain& domain, const Limits& limits, int64_t budget, int64_t share) {
  const int64_t bytes = bytes_of(value.fact, over_profile(domain));
  return bytes != kUnbounded &&
         (elements_of(value.fact, over_profile(domain)) > limits.element_limit(value) ||
          bytes >= (limits.memory ? budget / share : whole_number(kUnkindBytes)));
}

void tile_in_rounds(Compilation& compilation) {
  if (compilation.journal.room() == 0) return;
  for (RewriteRecord& record : Rounds(compilation).run()) compilation.journal.admit(std::move(record));
}

}  // namespace onnxfit
