#include "plan/stage.h"

#include <algorithm>
#include <map>

#include "tile/trace.h"

namespace onnxfit {
namespace {

bool stores_results(const Step& step) {
  return step.role == Step::Role::kStitch || step.role == Step::Role::kFold;
}

// Runs through the stage as it will be emitted, and notes what is alive.
class Walk {
 public:
  Walk(Stage& stage, Ledger& ledger) : stage_(stage), ledger_(ledger), survey_(ledger.survey()) {
    std::vector<bool> is_swept(stage.storage.size());
    for (const Stage::Sweep& sweep : stage.sweeps) {
      for (const Step& step : sweep.pass.steps) is_swept[step.position - stage.begin] = true;
    }
    auto sweep = stage.sweeps.begin();
    for (int position = stage.begin; position < stage.end; ++position) {
      for (; sweep != stage.sweeps.end() && sweep->pass.position == position; ++sweep) {
        Action& action = actions_.emplace_back(Action{position, &*sweep});
        for_each_read(sweep->pass, survey_, [&](const Value* value) { action.reads.push_back(value); });
      }
      const size_t index = position - stage.begin;
      const Values& reads = ledger.entry(position).reads;
      if (!is_swept[index] && stage.storage[index] != Storage::kRecomputed)
        actions_.push_back({position, nullptr, {reads.begin(), reads.end()}});
    }
    for (const Action& action : actions_) {
      for (const Value* value : action.reads) ++readers_[value];
    }
  }

  void run() {
    live_ = ledger_.width(stage_.begin);
    for (const Action& action : actions_) action.sweep != nullptr ? sweep(action) : run_whole(action);
  }

 private:
  struct Action {
    int position;
    Stage::Sweep* sweep;  // null for a node that runs whole
    std::vector<const Value*> reads = {};
  };

  void note(double bytes) { stage_.fixed.bytes = std::max(stage_.fixed.bytes, bytes); }

  void release(const Action& action) {
    for (const Value* value : action.reads) {
      if (--readers_[value] == 0 && survey_.position(value) >= 0 && ledger_.last_read(value) < stage_.end)
        live_ -= ledger_.size(value).bytes;
    }
  }

  void run_whole(const Action& action) {
    const Ledger::Entry& entry = ledger_.entry(action.position);
    live_ += entry.new_bytes();
    if (!entry.is_view) note(live_ + entry.workspace_bytes + entry.entry_bytes + entry.inner_bytes);
    release(action);
    stage_.fixed.seconds += entry.seconds + ledger_.costs().seconds_per_node();
    ++stage_.fixed.nodes;
  }

  // Joining a result copies it, by when the sources that nothing else reads are gone.
  void sweep(const Action& action) {
    action.sweep->base_bytes = live_;
    release(action);
    double joining = 0;
    for (const Step& step : action.sweep->pass.steps) {
      live_ += stores_results(step) ? ledger_.entry(step.position).new_bytes() : 0;
      for (const Value* value : survey_.node(step.position).outputs) {
        if (value != nullptr && step.role == Step::Role::kStitch)
          joining = std::max(joining, ledger_.bytes_of_piece(value));
      }
    }
    note(live_ + joining);
  }

  Stage& stage_;
  Ledger& ledger_;
  Survey& survey_;
  std::vector<Action> actions_;
  std::unordered_map<const Value*, int> readers_;
  double live_ = 0;
};

}  // namespace

const Rung* Stage::Sweep::fastest(const Goal& goal) const {
  const Rung* best = nullptr;
  for (const Rung& rung : rungs) {
    const bool keeps = base_bytes + rung.bytes <= goal.bytes && (goal.may_cut_again || !rung.is_cut_again);
    if (keeps && (best == nullptr || rung.form(goal.is_frugal).seconds < best->form(goal.is_frugal).seconds))
      best = &rung;
  }
  return best;
}

std::optional<Stage::Cost> Stage::cost(const Goal& goal) const {
  if (fixed.bytes > goal.bytes) return std::nullopt;
  Cost total = fixed;
  for (const Sweep& sweep : sweeps) {
    const Rung* rung = sweep.fastest(goal);
    if (rung == nullptr) return std::nullopt;
    const Rung::Form& form = rung->form(goal.is_frugal);
    total = total.then({form.seconds, sweep.base_bytes + rung->bytes, form.nodes, rung->tiles,
                        form.is_loop ? 1 : 0, rung->is_cut_again});
  }
  return total;
}

double Stage::least_bytes(bool may_cut_again) const {
  double bytes = fixed.bytes;
  for (const Sweep& sweep : sweeps) {
    double least = INFINITY;
    for (const Rung& rung : sweep.rungs) {
      if (may_cut_again || !rung.is_cut_again) least = std::min(least, sweep.base_bytes + rung.bytes);
    }
    bytes = std::max(bytes, least);
  }
  return bytes;
}

std::optional<Stage> build_stage(const Attempt& attempt, Ledger& ledger, Plan& scratch) {
  Stage stage{attempt.begin, attempt.end};
  for (Pass& pass : find_passes(attempt, ledger, scratch).value_or(std::vector<Pass>())) {
    std::vector<Rung> rungs = rungs_of(pass, ledger, scratch);
    stage.sweeps.push_back({std::move(pass), 0, std::move(rungs)});
  }
  for (int position = attempt.begin; position < attempt.end; ++position) {
    stage.storage.push_back(std::exchange(scratch.storage[position], ledger.stored().storage[position]));
    stage.uncut_seconds += ledger.entry(position).seconds + ledger.costs().seconds_per_node();
  }
  if (stage.sweeps.empty()) return std::nullopt;
  Walk(stage, ledger).run();
  return stage;
}

}  // namespace onnxfit
