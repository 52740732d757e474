#include "split/divide.h"

#include <algorithm>

#include "analysis/inference.h"
#include "cost/account.h"
#include "driver/inspect.h"
#include "driver/offers.h"
#include "driver/packing.h"
#include "driver/refusal.h"
#include "io/read.h"
#include "ir/copy.h"
#include "split/partition.h"
#include "split/stages.h"
#include "support/units.h"

namespace onnxfit {
namespace {

// A plan is tried only if its tensors take at most this share of those of a faster one.
constexpr double kClearGain = 0.75;
// Stages are even enough if the slowest is within this of the mean. Until then, slower plans are tried, as
// long as they gain.
constexpr double kEven = 1.15;
constexpr double kLeastGain = 0.97;
constexpr int kMaxTriesWithoutGain = 2;
// Tiles are kept short for this many devices, if their number is not given.
constexpr int64_t kUsualDevices = 8;

// One plan for the whole model, emitted.
class Candidate {
 public:
  Candidate(Model model, std::vector<RewriteRecord> rewrites, const FitSettings& settings)
      : model_(std::move(model)),
        rewrites_(std::move(rewrites)),
        settings_(settings),
        target_(settings.limits.target),
        domain_(infer(model_, settings.profile)),
        schedule_(prepare()),
        partitioner_(schedule_, model_.graph(), domain_, target_,
                     [this](const std::vector<size_t>& starts) { return prices(starts); }) {}
  Candidate(const Candidate&) = delete;
  Candidate& operator=(const Candidate&) = delete;

  bool is_valid() { return keeps_element_limits(model_, domain_, settings_.limits); }
  int64_t weight_bytes() const { return onnxfit::weight_bytes(model_.graph()); }
  Partitioner& partitioner() { return partitioner_; }

  Division division(const Partition& partition, std::optional<int64_t> budget) {
    Division division{cut_stages(model_, schedule_, partition.starts), rewrites_, budget};
    if (!budget) return division;
    read_back(partition.starts);
    for (size_t i = 0; i < division.stages.size(); ++i) {
      division.stages[i].avoids_memory_pattern =
          packing_within(*budget, read_.stages[i], read_.domain, target_).shield;
    }
    return division;
  }

 private:
  Schedule prepare() {
    fold_fixed_shapes(model_, domain_);
    return schedule_of(model_.graph(), domain_, target_);
  }

  // Only what a reader of the files can infer counts.
  void read_back(const std::vector<size_t>& starts) {
    if (read_.starts == starts) return;
    settings_.progress("choosing stages", 0, 0);
    std::vector<Model> stages = cut_stages(model_, schedule_, starts);
    for (Model& stage : stages) stage = upgraded(stage, stage.opset());
    Joined joined(stages, interface_of(model_.graph()));
    Domain domain = infer(joined.whole(), settings_.profile);
    for (size_t i = 0; i < stages.size(); ++i) stages[i] = joined.stage(i);
    read_ = {starts, std::move(joined), std::move(domain), std::move(stages)};
  }

  std::vector<StagePrice> prices(const std::vector<size_t>& starts) {
    read_back(starts);
    const Measure measure = over_profile(read_.domain);
    std::vector<StagePrice> all;
    for (const Model& stage : read_.stages) {
      all.push_back({least_bytes(stage, read_.domain, target_),
                     unavoidable_bytes(stage.graph(), target_, measure) -
                         memory_use(stage.graph(), measure).interface_bytes});
    }
    return all;
  }

  Model model_;
  std::vector<RewriteRecord> rewrites_;
  const FitSettings& settings_;
  const Target& target_;
  Domain domain_;
  Schedule schedule_;
  Partitioner partitioner_;
  struct {
    std::vector<size_t> starts;
    std::optional<Joined> joined;  // which the domain points into
    Domain domain;
    std::vector<Model> stages;
  } read_;
};

// The plans that are worth a try. Like those of `fit`, they depend on no budget.
struct Shortlist {
  Shortlist(const Model& model, FitSettings given)
      : settings(std::move(given)), offers(list_offers(model, settings)) {
    const auto kind = [](const Offer& offer) { return Kind(offer.goal.may_cut_again, offer.goal.is_frugal); };
    for (const Offer& offer : offers.all) {
      const Offer*& least = smallest[kind(offer)];
      if (least == nullptr || offer.cost.bytes < least->cost.bytes) least = &offer;
    }
    std::map<Kind, double> last;
    for (const Offer& offer : offers.all) {
      double& before = last.try_emplace(kind(offer), INFINITY).first->second;
      if (offer.cost.bytes > kClearGain * before && &offer != smallest[kind(offer)]) continue;
      before = std::min(before, offer.cost.bytes);
      all.push_back(&offer);
    }
  }

  using Kind = std::pair<bool, bool>;
  FitSettings settings;
  Offers offers;
  std::vector<const Offer*>
      all;  // the fastest first, each clearly smaller than the one before it of its kind
  std::map<Kind, const Offer*> smallest;
};

class Divider {
 public:
  Divider(const Model& model, const FitSettings& settings, std::optional<int64_t> devices)
      : model_(copy_of(model)), settings_(settings), budget_(settings.limits.memory), devices_(devices) {
    model_.avoids_memory_pattern = false;
  }

  Division run() {
    const Limits& limits = settings_.limits;
    // Where no limit needs tiles, `fit` is quick.
    if (!limits.has_budget() || keeps_element_limits(model_, infer(model_, settings_.profile), limits))
      fit_without_budget();
    if (plain_ && !limits.least_memory) consider(*plain_, 1);
    if (best_ && (!budget_ || is_good_enough())) return std::move(*best_);

    if (!plain_) weight_bytes_ = settings_.precision ? 0 : weight_bytes(model_.graph());

    std::vector<double> order = spans();
    if (!devices_ && least_stages(0) == 1) std::ranges::reverse(order);
    for (const double span : order) {
      const Shortlist& list = lists_.emplace_back(model_, with_span(span));
      if (!limits.least_memory) search(list);
      if (best_) return std::move(*best_);
    }
    return leanest();
  }

 private:
  double even_share() const { return 1 / static_cast<double>(devices_.value_or(kUsualDevices)); }

  // No cut goes through a Loop, so tiles that span more than one stage's share of the time come later.
  std::vector<double> spans() const {
    std::vector<double> all;
    for (const double span : {even_share(), 2 * even_share(), 4 * even_share()}) {
      if (span < 1) all.push_back(span);
    }
    all.push_back(1);
    return all;
  }

  FitSettings with_span(double span) const {
    FitSettings settings = settings_;
    settings.longest_stage = span;
    return settings;
  }

  void fit_without_budget() {
    for (const double span : spans()) {
      FitSettings unlimited = with_span(span);
      unlimited.limits.memory.reset();
      unlimited.limits.least_memory = false;
      try {
        Model model = copy_of(model_);
        std::vector<RewriteRecord> rewrites = fit_model(model, unlimited).rewrites;
        plain_ = std::make_unique<Candidate>(std::move(model), std::move(rewrites), settings_);
        weight_bytes_ = plain_->weight_bytes();
        return;
      } catch (const DoesNotFit&) {
        if (span == 1) throw;
      }
    }
  }

  void search(const Shortlist& list) {
    int tries = 0;
    for (const Offer* offer : list.all) {
      if (best_ && (is_good_enough() || tries == kMaxTriesWithoutGain)) return;
      const double slowdown = offer->seconds / std::max(list.offers.all.front().seconds, 1e-12);
      const int64_t stages = least_stages(offer->cost.bytes);
      const double hope = slowdown * (devices_ ? even_share() : static_cast<double>(stages));
      if (stages > devices_.value_or(kMaxStages) || hope >= kLeastGain * best_cost_) continue;
      const auto candidate = emitted(*offer);
      tries = (candidate && consider(*candidate, slowdown)) || !best_ ? 0 : tries + 1;
    }
  }

  std::unique_ptr<Candidate> emitted(const Offer& offer) {
    const Compilation& compilation = offer.draft->finish(offer.goal);
    const std::vector<RewriteRecord>& rewrites = compilation.journal.records();
    // Without a rewrite there is no guard for what the passes assumed.
    auto candidate = std::make_unique<Candidate>(copy_of(rewrites.empty() ? model_ : compilation.model),
                                                 rewrites, settings_);
    weight_bytes_ = candidate->weight_bytes();
    return candidate->is_valid() ? std::move(candidate) : nullptr;
  }

  int64_t least_stages(double tensor_bytes) const {
    const int64_t bytes = saturating_add(weight_bytes_, whole_number(kClearGain * tensor_bytes));
    return std::max<int64_t>(ceil_div(bytes, std::max<int64_t>(budget_.value_or(kUnbounded), 1)), 1);
  }

  bool is_good_enough() const {
    return devices_ ? best_cost_ <= kEven * even_share()
                    : std::ssize(best_.value().stages) <= least_stages(0);
  }

  // With a number of devices the slowest stage counts, and else the time for which a request holds them all.
  bool consider(Candidate& candidate, double slowdown) {
    const std::optional<Partition> partition = candidate.partitioner().balanced(budget_, devices_);
    if (!partition) return false;
    const double cost =
        slowdown * (devices_ ? partition->slowest_share : static_cast<double>(partition->starts.size()));
    if (cost >= kLeastGain * best_cost_) return false;
    best_ = candidate.division(*partition, budget_);
    best_cost_ = cost;
    return true;
  }

  // The last resort does not depend on the budget, so the size that a refusal names does work.
  Division leanest() {
    std::optional<Division> least;
    const auto weigh = [&](Candidate& candidate) {
      const Partition partition = candidate.partitioner().leanest(devices_.value_or(kMaxStages));
      if (!least || partition.bytes < least->memory) least = candidate.division(partition, partition.bytes);
    };
    if (plain_) weigh(*plain_);
    for (const Shortlist& list : lists_) {
      for (const auto& [kind, offer] : list.smallest) {
        if (const auto candidate = emitted(*offer)) weigh(*candidate);
      }
    }
    // It says why the limit on elements cannot be kept.
    if (!least) {
      fit_without_budget();
      weigh(*plain_);
    }
    const int64_t bytes = least.value().memory.value();
    if (bytes <= budget_.value_or(kUnbounded)) {
      least->memory = budget_.value_or(bytes);
      return std::move(*least);
    }
    throw DoesNotFit(fmt::format(
        "in the best {} found, one needs {} in {}, over the budget of {}; the weights take {} in all\n"
        "The smallest limit found to work is {}. Or {}lower the profile's max.",
        devices_ ? fmt::format("{} stages", *devices_) : "stages", format_bytes(bytes),
        settings_.limits.target.name, format_bytes(budget_.value_or(0)), format_bytes(weight_bytes_),
        memory_flag(bytes), devices_ ? "leave out --devices, or " : ""));
  }

  Model model_;
  const FitSettings& settings_;
  std::optional<int64_t> budget_, devices_;
  int64_t weight_bytes_ = 0;
  std::unique_ptr<Candidate> plain_;
  std::optional<Division> best_;
  double best_cost_ = INFINITY;
  std::deque<Shortlist> lists_;
};

}  // namespace

Division divide(const Model& model, const FitSettings& settings, std::optional<int64_t> devices) {
  return Divider(model, settings, devices).run();
}

}  // namespace onnxfit
