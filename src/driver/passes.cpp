#include "driver/passes.h"

#include "driver/streaming.h"
#include "driver/tiles.h"
#include "fuse/fuse.h"
#include "fuse/prepare.h"
#include "lower/attention.h"
#include "lower/channels_last.h"
#include "lower/device_gaps.h"
#include "lower/fallback.h"
#include "lower/fusable.h"
#include "lower/gated_gelu.h"
#include "lower/group_norm.h"
#include "lower/operands.h"
#include "lower/provider.h"
#include "lower/standard.h"
#include "plan/recompute.h"
#include "plan/reorder.h"
#include "precision/precision.h"
#include "raise/raise.h"
#include "rewrite/algebra.h"
#include "rewrite/casts.h"
#include "rewrite/decompose.h"
#include "rewrite/diagonals.h"
#include "rewrite/guard.h"
#include "rewrite/layouts.h"
#include "rewrite/repeats.h"
#include "rewrite/scatters.h"
#include "rewrite/shapes.h"
#include "rewrite/skew.h"
#include "stream/split_weights.h"
#include "tile/narrow.h"
#include "tile/quantized.h"

namespace onnxfit {
namespace {

// Each round narrows a value along one axis.
constexpr int kMaxNarrowings = 3;
// A fallback's float32 scores take at most this share of the plan's bound.
constexpr double kFallbackShare = 0.25;
// Without a budget, this part of the original's peak, since a fallback holds several copies.
constexpr int64_t kHarmlessShare = 8;
constexpr int64_t kFewScores = 1 << 24;

const Target& target_of(const Compilation& compilation) { return compilation.settings.limits.target; }

bool generates(const Compilation& compilation, Target::Generated kind) {
  return compilation.settings.kernels && !compilation.settings.exact_only &&
         target_of(compilation).generates(kind);
}

// A model that would otherwise be left alone is not changed for speed.
bool may_tune(const Compilation& compilation) {
  return !compilation.settings.exact_only && (!compilation.fits || !compilation.journal.records().empty() ||
                                              generates(compilation, Target::Generated::kRegions));
}

bool is_tuned(const Compilation& compilation) {
  return !target_of(compilation).channels_last.empty() && may_tune(compilation);
}

// For tensors that are yet to be made, in a type of up to 32 bits.
int64_t float_limit(const Compilation& compilation) {
  return compilation.settings.limits.element_limit("", DataType::kFloat);
}

void open_to_tiles(Compilation& compilation) {
  if (!compilation.fits) open_large_nodes(compilation.context(), target_of(compilation));
}

void detach(Compilation& compilation) {
  const RuntimeModel::Arena arena = target_of(compilation).runtime.arena;
  const bool is_on_host = arena == RuntimeModel::Arena::kTouched || arena == RuntimeModel::Arena::kHeap;
  detach_shapes(compilation.model, compilation.domain, is_on_host && !compilation.settings.precision);
}

void shapes(Compilation& compilation) {
  declare_body_results(compilation.model);
  note_removed_refusals(compilation.context(), target_of(compilation), [&] { detach(compilation); });
}

void raise(Compilation& compilation) {
  compilation.spellings = raise_forms(compilation.model, compilation.domain);
}

void precision(Compilation& compilation) {
  const std::optional<PrecisionOptions>& options = compilation.settings.precision;
  compilation.is_converted =
      options && lower_precision(compilation.context(), compilation.spellings, *options);
  if (!compilation.is_converted) return;
  compilation.spellings = {};
  compilation.infer_again();
}

void diagonals(Compilation& compilation) {
  const Context context = compilation.context();
  const auto is_wanted = [&](const Value& value) {
    return generates(compilation, Target::Generated::kMasks) || context.is_large(value);
  };
  for (Graph* graph : compilation.graphs()) tabulate_diagonals(context, *graph, is_wanted);
}

void attention(Compilation& compilation) {
  const FitSettings& settings = compilation.settings;
  if (settings.exact_only) return;
  std::vector<FusedAttention> forms = target_of(compilation).attention;
  if (settings.kernels) forms.insert(forms.begin(), own_attention());
  const Context context = compilation.context();
  const bool has_regions = generates(compilation, Target::Generated::kRegions);
  const bool computes_masks =
      generates(compilation, Target::Generated::kMasks) && compilation.variant.computes_masks;
  Fusible fusible(compilation.model, compilation.domain);
  fuse_attention(context, compilation.spellings, forms, float_limit(compilation), [&](const Attention& one) {
    // Where masks are interpreted, one that differs by head is faster stored.
    const std::optional<Recipe> recipe =
        computes_masks && !has_regions ? recipe_of(one, fusible) : std::nullopt;
    return has_regions ||
           (recipe && (is_shared_by_heads(*recipe) ||
                       context.is_too_large(*(recipe->bias != nullptr ? recipe->bias : recipe->keep))));
  });
  if (computes_masks) compilation.recipes.take(compilation.model, compilation.domain);
  if (!target_of(compilation).runtime.fuses_attention.empty() && forms.empty())
    make_attention_fusable(compilation.context(), target_of(compilation), compilation.is_converted);
  remove_unused(compilation.model.graph());
}

void scatters(Compilation& compilation) {
  const Context context = compilation.context();
  const bool is_any_wanted = is_tuned(compilation);
  for (Graph* graph : compilation.graphs())
    join_regular_scatters(context, *graph,
                          [&](const Value& value) { return is_any_wanted || context.is_large(value); });
}

void fuse(Compilation& compilation) {
  if (!is_tuned(compilation)) return;
  // On a GPU, tiles that no limit asks for cost more time than they are worth.
  compilation.fits = compilation.fits || compilation.is_small_enough();
  const Context context = compilation.context();
  for (Graph* graph : compilation.graphs()) {
    if (!generates(compilation, Target::Generated::kRegions)) {
      fuse_gated_gelus(context, *graph, target_of(compilation));
      remove_unused(*graph);
      lower_to_provider(context, *graph, target_of(compilation));
    }
    remove_unused(*graph);
    if (needs_channels_first(context, *graph)) {
      compilation.channels_first.insert(graph);
    } else {
      fuse_group_norms(context, *graph, target_of(compilation).channels_last);
    }
  }
  remove_unused(compilation.model.graph());
}

void lower(Compilation& compilation) {
  lower_forms(compilation.context(), compilation.spellings, target_of(compilation));
  const bool was_refused = spell_out_refused(compilation.context(), target_of(compilation));
  if (was_refused) {
    compilation.infer_again();
    detach(compilation);
  }
  narrow_wide_nodes(compilation.context(), target_of(compilation));
  if (compilation.fits || compilation.is_converted) compilation.fits = compilation.is_small_enough();
}

void prepare(Compilation& compilation) {
  const Limits& limits = compilation.settings.limits;
  for (Graph* graph : compilation.graphs()) {
    // One large tensor lives longer than its parts would.
    if (generates(compilation, Target::Generated::kProducts) && !limits.has_budget())
      merge_projections(compilation.context(), *graph, float_limit(compilation));
    if (generates(compilation, Target::Generated::kRegions)) fold_rows_first(compilation.context(), *graph);
  }
  if (!generates(compilation, Target::Generated::kRegions)) return;
  open_einsums(compilation.context());
  open_foreign_norms(compilation.context());
}

void algebra(Compilation& compilation) {
  if (!compilation.settings.exact_only) contract_sums(compilation.context());
}

void skew(Compilation& compilation) {
  for (Graph* graph : compilation.graphs()) gather_skewed_rows(compilation.context(), *graph);
}

void repeats(Compilation& compilation) {
  if (compilation.fits || !target_of(compilation).fuses(Target::Fused::kRepeats)) return;
  for (Graph* graph : compilation.graphs()) read_repeats_in_place(compilation.context(), *graph);
}

void layout(Compilation& compilation) {
  if (compilation.journal.records().empty() && !is_tuned(compilation)) return;
  for (Graph* graph : compilation.graphs()) {
    if (is_tuned(compilation) && !compilation.channels_first.contains(graph))
      move_channels_last(compilation.context(), *graph, target_of(compilation).channels_last);
    remove_unused(*graph);
    simplify_layouts(compilation.model, compilation.domain, *graph);
  }
  remove_unused(compilation.model.graph());
  compilation.fits = compilation.fits && compilation.is_small_enough();
}

void selections(Compilation& compilation) {
  narrow_named(compilation.context(), compilation.settings.sliced);
  for (Graph* graph : compilation.graphs()) {
    for (int round = 0; round < kMaxNarrowings && !compilation.fits; ++round) {
      if (!narrow_to_selections(compilation.context(), *graph)) break;
    }
  }
}

void weights(Compilation& compilation) {
  const Limits& limits = compilation.settings.limits;
  // A runtime also holds what it computes from a weight as it loads, most often in float32.
  const auto limit = [&](const Value& weight, bool is_direct) {
    return std::min(limits.buffer_limit(weight.type()),
                    is_direct ? kUnbounded : limits.buffer_limit(DataType::kFloat));
  };
  if (!compilation.fits && limits.byte_limit() != kUnbounded)
    split_weights(compilation.context(), limit, compilation.settings.exact_only);
  prepare_streaming(compilation);
}

void order(Compilation& compilation) {
  if (compilation.fits || !compilation.settings.limits.has_budget()) return;
  bool has_changed = false;
  for (Graph* graph : compilation.graphs())
    has_changed = order_by_branches(*graph, over_profile(compilation.domain)) || has_changed;
  // A size that depends on data must be named after the first value that has it.
  if (has_changed) compilation.infer_again();
}

void weld(Compilation& compilation) {
  if (!compilation.fits && !target_of(compilation).tensorrt)
    compilation.welds.make(compilation.model, compilation.domain);
}

void unweld(Compilation& compilation) { compilation.welds.open(compilation.model, compilation.domain); }

void recompute(Compilation& compilation) {
  const std::optional<double> bytes = compilation.variant.recomputes_from;
  if (!bytes) return;
  Graph& graph = compilation.model.graph();
  Ledger ledger(graph, compilation.domain, compilation.rules);
  compilation.rules.twins = add_twins(compilation.model, graph, find_recomputations(ledger, *bytes));
  remove_unused(graph);
}

void transposes(Compilation& compilation) {
  if (compilation.settings.limits.has_budget() && !compilation.fits)
    spell_out_transposing(compilation.context(), target_of(compilation));
}

int64_t max_scores(const Compilation& compilation) {
  const Limits& limits = compilation.settings.limits;
  const int64_t elements =
      limits.has_budget()
          ? whole_number(compilation.emitted.bytes * kFallbackShare / sizeof(float))
          : std::max(compilation.original_bytes / kHarmlessShare / int64_t{sizeof(float)}, kFewScores);
  return std::min(float_limit(compilation), elements);
}

void regions(Compilation& compilation) {
  if (!compilation.settings.kernels || compilation.settings.exact_only ||
      target_of(compilation).generated.empty())
    return;
  // The fallbacks need them, and the later pass cannot see inside those.
  fence_casts(compilation.model, compilation.domain);
  fuse_for_kernels(compilation.context(),
                   {target_of(compilation), compilation.recipes, max_scores(compilation)});
}

void device(Compilation& compilation) {
  const Target& target = target_of(compilation);
  narrow_wide_nodes(compilation.context(), target);
  if (!may_tune(compilation) || (target.channels_last.empty() && target.device_gaps.absent.empty())) return;
  for (Graph* graph : compilation.graphs()) avoid_slow_kernels(compilation.context(), *graph, target);
  bridge_device_gaps(compilation.context(), target);
  remove_unused(compilation.model.graph());
}

void guard(Compilation& compilation) {
  if (compilation.journal.records().empty()) return;
  guard_assumptions(compilation.model, compilation.domain);
  expand_namesakes(compilation.model, compilation.domain, compilation.namesakes);
}

void optimizer(Compilation& compilation) {
  if (compilation.journal.records().empty()) return;
  round_beside_moves(compilation.model, compilation.domain);
  fence_casts(compilation.model, compilation.domain);
  rename_false_namesakes(compilation.model.graph(), compilation.domain);
}

void fallbacks(Compilation& compilation) {
  add_attention_fallbacks(compilation.model, compilation.domain, max_scores(compilation));
}

constexpr CompilerPass kDraftingPasses[] = {
    // First, since its Slices bring shape arithmetic.
    {"open", open_to_tiles},
    // Before anything is matched or cut, so that no tensor has a reader that wants only its shape.
    {"shapes", shapes},
    // Once, so that the next passes see one form of each thing.
    {"raise", raise},
    // On whole norms and masks. It changes the bytes, and which fused operators apply.
    {"precision", precision},
    // Before the attention kernel takes its masks in.
    {"diagonals", diagonals},
    // Before other fusions, since it may be all that the model needs.
    {"attention", attention},
    // Once it is known that the model changes at all.
    {"scatters", scatters},
    // While norms and GELUs are still one node.
    {"fuse", fuse},
    // From here on every tensor is one that the runtime will have, so sizes can be judged.
    {"lower", lower},
    // On the nodes that will be fused.
    {"prepare", prepare},
    // These two remove large tensors, or make them fit to cut, at less cost than tiles.
    {"algebra", algebra},
    {"skew", skew},
    // Before tiles, which would part the copies from their reader, and so push them out of the cache.
    {"repeats", repeats},
    // After all that adds Transposes, so that they cancel.
    {"layout", layout},
    // On the final layout, and before tiles, which need not cut what is never computed.
    {"selections", selections},
    // On the weights as they will be stored, and after selections, which need each reader whole.
    {"weights", weights},
    // Once the nodes are those that will run, and before anything goes by their positions.
    {"order", order},
    // After every pass that looks for a pattern.
    {"weld", weld},
    // Last before the plan, since any other pass might join its twins again.
    {"recompute", recompute},
    // Takes what is left. It changes nothing: one of its routes is chosen for the passes after it.
    {"plan", plan_tiles},
};

constexpr CompilerPass kFinishingPasses[] = {
    {"tiles", emit_tiles},
    {"unweld", unweld},
    // After tiles, which pass these operators more easily than their Reshapes.
    {"transposes", transposes},
    // After tiles, so that the plan is made for the fallbacks, and each tile is fused.
    {"regions", regions},
    // On the nodes that are left to the provider, those of tiles too.
    {"device", device},
    // After every pass that may assume something of the shapes.
    {"guard", guard},
    // After every pass that changes which nodes are neighbours.
    {"optimizer", optimizer},
    // Last, since tiles may have cut the nodes that they stand in for.
    {"fallbacks", fallbacks},
};

}  // namespace

std::span<const CompilerPass> drafting_passes() { return kDraftingPasses; }
std::span<const CompilerPass> finishing_passes() { return kFinishingPasses; }

}  // namespace onnxfit
