#include "driver/fit.h"

#include <algorithm>

#include "analysis/inference.h"
#include "driver/inspect.h"
#include "driver/rounds.h"
#include "rewrite/algebra.h"
#include "rewrite/attention.h"
#include "rewrite/decompose.h"
#include "rewrite/fallback.h"
#include "rewrite/guard.h"
#include "rewrite/shapes.h"
#include "rewrite/skew.h"
#include "tile/narrow.h"
#include "tune/tune.h"

namespace onnxfit {
namespace {

// Each round narrows a value along one axis.
constexpr int kMaxNarrowings = 3;
// A tensor that takes this share of the budget is worth a rewrite.
constexpr int64_t kLargeShare = 8;

class Fitter {
 public:
  Fitter(Model& model, const FitSettings& settings)
      : model_(model),
        settings_(settings),
        limits_(settings.limits),
        domain_(infer(model, settings.profile)) {
    const auto needs_rewrite = [this](const Value& value) {
      return !fits_ && is_large(value, domain_, limits_, budget_, kLargeShare);
    };
    policy_ = {{}, needs_rewrite, limits_.element_limit("")};
    if (settings.exact_only) return;
    policy_.forms = limits_.target.attention;
    if (settings.kernels) policy_.forms.insert(policy_.forms.begin(), own_attention());
  }

  std::vector<RewriteRecord> run() {
    // Precision comes first: it changes the bytes, and which fused operators apply.
    if (settings_.lower_precision) {
      add(settings_.lower_precision(model_));
      domain_ = infer(model_, settings_.profile);
    }
    budget_ = live_budget(model_, limits_);
    fits_ = keeps_limits(model_, domain_, limits_);
    bool worth_it = !fits_ || (!records_.empty() && !limits_.target.channels_last.empty());
    for (Graph* graph : graphs()) {
      worth_it = expose_attention(model_, domain_, *graph, policy_) || worth_it;
      worth_it = worth_it || would_fuse_attention(model_, *graph, domain_, policy_);
    }
    if (!worth_it) return std::move(records_);

    decompose(model_, domain_, [&](const Node& node) { return hinders_tiles(node); });
    detach_shapes(model_, domain_);
    for (Graph* graph : graphs()) shrink(*graph);
    if (!settings_.exact_only) speed_up();
    for (Graph* graph : graphs()) narrow(*graph);
    if (!fits_) add(tile_in_rounds(model_, domain_, settings_));
    remove_unused(model_.graph());
    guard_assumptions(model_, domain_);
    const int64_t fallback_bytes = limits_.memory ? budget_ / (8 * kLargeShare) : kUnbounded;
    add_attention_fallbacks(model_, domain_, std::min(limits_.element_limit(""), fallback_bytes / 4));
    return std::move(records_);
  }

 private:
  std::vector<Graph*> graphs() { return reachable_graphs(model_.graph()); }
  void add(const std::vector<RewriteRecord>& records) {
    records_.insert(records_.end(), records.begin(), records.end());
  }

  // A Split cannot be cut along its own axis, and TensorRT-RTX cannot build a Resize of a dynamic tile.
  bool hinders_tiles(const Node& node) const {
    if (node.is("Split")) return policy_.is_large(*node.inputs[0]);
    return node.is("Resize") && limits_.target.tensorrt && policy_.is_large(*node.output());
  }

  // The rewrites that remove large tensors without tiles.
  void shrink(Graph& graph) {
    if (!settings_.exact_only) add(contract_sums(model_, domain_, graph, policy_.is_large));
    remove_unused(graph);
    add(gather_skewed_rows(model_, domain_, graph, policy_.is_large));
    add(fuse_attention(model_, domain_, graph, policy_));
  }

  void narrow(Graph& graph) {
    for (int round = 0; round < kMaxNarrowings && !fits_; ++round) {
      const std::vector<RewriteRecord> narrowed =
          narrow_to_selections(model_, domain_, graph, policy_.is_large);
      if (narrowed.empty()) break;
      add(narrowed);
    }
  }

  void speed_up() {
    if (limits_.target.channels_last.empty()) return;
    // On a GPU, tiles that no limit asks for cost more time than they are worth.
    fits_ = fits_ || (!limits_.memory && keeps_limits(model_, domain_, limits_));
    for (Graph* graph : graphs()) add(tune(model_, domain_, *graph, limits_.target, policy_.is_large));
    fits_ = fits_ && keeps_limits(model_, domain_, limits_);
  }

  Model& model_;
  const FitSettings& settings_;
  const Limits& limits_;
  Domain domain_;
  AttentionPolicy policy_;
  bool fits_ = false;
  int64_t budget_ = 0;
  std::vector<RewriteRecord> records_;
};

}  // namespace

std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings) {
  return Fitter(model, settings).run();
}

}  // namespace onnxfit
