#include "driver/fit.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/inference.h"
#include "driver/inspect.h"
#include "driver/packing.h"
#include "driver/passes.h"
#include "driver/refusal.h"
#include "driver/select.h"
#include "driver/streaming.h"
#include "io/read.h"

namespace onnxfit {
namespace {

// A rewrite does no harm if it adds less than this share.
constexpr int64_t kTolerance = 16;

void check_names(const std::vector<std::string>& names) {
  std::vector<std::string_view> known;
  for (const auto passes : {drafting_passes(), finishing_passes()}) {
    for (const CompilerPass& pass : passes) known.push_back(pass.name);
  }
  for (const std::string& name : names) {
    if (name != kEveryPass && std::ranges::count(known, name) == 0)
      throw InputError("there is no pass '{}'; give --dump-after all, or one of {}", name,
                       fmt::join(known, ", "));
  }
}

class Fitter {
 public:
  Fitter(Model& model, const FitSettings& settings)
      : model_(model), settings_(settings), limits_(settings.limits), fitted_{.memory = limits_.memory} {
    was_shielded_ = std::exchange(model.avoids_memory_pattern, false);
    const Domain domain = infer(model, settings.profile);
    if (keeps_element_limits(model, domain, limits_))
      uncut_bytes_ = limits_.has_budget() ? least_bytes(model, domain, limits_.target) : 0;
  }

  Fitted run() {
    if (!limits_.least_memory && fits_uncut()) {
      Draft plain(model_, settings_, {.saves_memory = false}, false);
      const Compilation& compilation = plain.restored();
      const bool stays = compilation.journal.records().empty() && !settings_.kernels;
      if (compilation.fits && (!limits_.memory || stays)) return adopt(plain, {});
    }
    // A runtime that fuses much may have needed less for the original than for the fastest rewrite. To see
    // that, plans are priced as under a budget.
    const bool may_harm = !limits_.has_budget() && !limits_.target.spares_memory;
    FitSettings priced = settings_;
    priced.limits.least_memory = limits_.least_memory || may_harm;
    Offers offers = list_offers(model_, priced);
    for (const Offer& offer : offers.all) fitted_.plans.push_back({offer.tensor_bytes, offer.seconds});
    if (limits_.least_memory) fitted_.memory = least_budget(offers);
    const std::optional<Choice> choice =
        fitted_.memory ? fastest_within(offers, *fitted_.memory)
                       : best_value(offers, limits_.target, may_harm ? harmless_bytes() : kUnbounded);
    if (choice) {
      fitted_.seconds = choice->price.seconds;
      return adopt(*choice->offer->draft, choice->offer->goal);
    }
    if (may_stay() && fits_uncut()) return pack();
    if (is_watched()) {
      Draft watched(model_, settings_, {}, true);
      if (settings_.debugging.stop_after) return take(watched.finish({}));
    }
    throw refusal(model_, settings_, offers, limits_.memory ? least_budget(offers) : std::nullopt);
  }

 private:
  int64_t harmless_bytes() {
    const int64_t before = least_bytes(model_, infer(model_, settings_.profile), limits_.target);
    return saturating_add(before, before / kTolerance);
  }

  bool is_watched() const {
    return settings_.debugging.stop_after || !settings_.debugging.dump_after.empty();
  }
  bool may_stay() const { return !settings_.precision && refusals(model_, limits_.target).empty(); }
  bool fits_uncut() const { return uncut_bytes_ && *uncut_bytes_ <= fitted_.memory.value_or(kUnbounded); }

  std::optional<int64_t> least_budget(const Offers& offers) const {
    std::optional<int64_t> least = may_stay() ? uncut_bytes_ : std::nullopt;
    if (const std::optional<Choice> choice = cheapest(offers))
      least = std::min(least.value_or(kUnbounded), choice->price.bytes);
    return least;
  }

  Fitted adopt(Draft& draft, const Goal& goal) {
    if (!is_watched()) return take(draft.finish(goal));
    Draft watched(model_, draft.restored().settings, draft.restored().variant, true);
    return take(watched.finish(goal));
  }

  Fitted take(Compilation& compilation) {
    fitted_.seconds = std::max(fitted_.seconds, rounded_seconds(compilation.emitted.seconds));
    fitted_.rewrites = compilation.journal.records();
    if (!fitted_.rewrites.empty() || (!fits_uncut() && !settings_.debugging.stop_after))
      model_ = std::move(compilation.model);
    return pack();
  }

  Fitted pack() {
    // Weights inside the file pass through a browser's heap twice, whichever provider then takes them.
    constexpr int64_t kMostInsideForBrowser = 1 << 30;
    const bool is_heavy =
        !limits_.target.runtime.opens_data_files && weight_bytes(model_.graph()) > kMostInsideForBrowser;
    Packing packing{.shield = was_shielded_ && limits_.target.may_avoid_pattern(model_.opset())};
    if (fitted_.memory && !settings_.debugging.stop_after) {
      stream_within(*fitted_.memory, model_, settings_, fitted_.rewrites);
      Model written = upgraded(model_, model_.opset());
      packing = packing_within(*fitted_.memory, written, infer(written, settings_.profile), limits_.target);
    }
    model_.avoids_memory_pattern = packing.shield;
    fitted_.needs_external_data =
        packing.external_data || packing.shield || is_heavy || leaves_weights_in_file(limits_.target.runtime);
    if (packing.shield && !was_shielded_)
      fitted_.rewrites.push_back(
          {"shield", "put the graph in an If, for which the runtime takes no second block"});
    return std::move(fitted_);
  }

  Model& model_;
  const FitSettings& settings_;
  const Limits& limits_;
  bool was_shielded_ = false;
  std::optional<int64_t> uncut_bytes_;  // if the model keeps the element limit as it is
  Fitted fitted_;
};

}  // namespace

Fitted fit_model(Model& model, const FitSettings& settings) {
  check_names(settings.debugging.dump_after);
  return Fitter(model, settings).run();
}

}  // namespace onnxfit
