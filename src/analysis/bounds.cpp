#include "analysis/bounds.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/inference.h"
#include "analysis/sizes.h"

namespace onnxfit {
namespace {

// Each takes a round of inference.
constexpr size_t kMaxNamed = 32;
constexpr int64_t kTrialBound = 256;
// A smaller bound is a cap that was meant, as on the boxes that a detector keeps.
constexpr int64_t kLooseBound = 1024;
constexpr int64_t kLargeShare = 16;
constexpr size_t kNamesShown = 8;

std::vector<const Value*> shaped_results(Model& model) {
  std::vector<const Value*> results;
  for (const Graph* graph : reachable_graphs(model.graph())) {
    for (const Node* node : graph->nodes) {
      std::ranges::copy_if(node->outputs, std::back_inserter(results),
                           [](const Value* value) { return value != nullptr && value->fact.shape; });
    }
  }
  return results;
}

bool lacks_a_rank(Model& model) {
  const auto is_blank = [](const Value* value) {
    return value != nullptr && !value->fact.shape && !value->fact.pieces;
  };
  return std::ranges::any_of(reachable_graphs(model.graph()), [&](const Graph* graph) {
    return std::ranges::any_of(
        graph->nodes, [&](const Node* node) { return std::ranges::any_of(node->outputs, is_blank); });
  });
}

std::vector<DataSize> sizes_in(const std::vector<const Value*>& values, const Domain& domain,
                               const std::function<bool(Expr)>& is_wanted) {
  if (domain.data_sizes().empty()) return {};
  std::unordered_set<Expr> seen;
  std::unordered_set<Expr> symbols;
  for (const Value* value : values) {
    for (const Expr size : value->shape()) {
      if (seen.insert(size).second && is_wanted(size))
        std::ranges::copy(symbols_in(size), std::inserter(symbols, symbols.end()));
    }
  }
  std::vector<DataSize> sizes;
  std::ranges::copy_if(domain.data_sizes(), std::back_inserter(sizes),
                       [&](const DataSize& size) { return symbols.contains(size.symbol); });
  return sizes;
}

}  // namespace

std::vector<DataSize> sizes_in_shapes(Model& model, const Domain& domain) {
  return sizes_in(shaped_results(model), domain, [](Expr) { return true; });
}

std::vector<std::string> unbounded_sizes(Model& model, Profile profile) {
  std::vector<std::string> names;
  while (names.size() < kMaxNamed) {
    const Domain domain = infer(model, profile);
    const auto is_unbounded = [&](Expr size) { return domain.ranges().upper(size) == kUnbounded; };
    const std::vector<DataSize> sizes = sizes_in(shaped_results(model), domain, is_unbounded);
    const auto first = std::ranges::find_if(sizes, is_unbounded, &DataSize::symbol);
    if (first == sizes.end()) return lacks_a_rank(model) ? std::vector<std::string>() : names;
    names.push_back(first->name);
    profile.bounds[first->name].max = std::max(kTrialBound, domain.ranges().lower(first->symbol));
  }
  return names;
}

std::vector<std::string> loosely_bounded_sizes(Model& model, const Profile& profile) {
  const Domain domain = infer(model, profile);
  const auto bytes = [&](const Value* value) { return bytes_of(value->fact, over_profile(domain)); };
  std::vector<const Value*> values = shaped_results(model);
  std::erase_if(values, [&](const Value* value) { return bytes(value) == kUnbounded; });
  int64_t largest = 0;
  for (const Value* value : values) largest = std::max(largest, bytes(value));
  std::erase_if(values, [&](const Value* value) { return bytes(value) < largest / kLargeShare; });
  std::vector<std::string> names;
  for (const DataSize& size : sizes_in(values, domain, [](Expr) { return true; })) {
    if (!size.is_given && domain.ranges().upper(size.symbol) > kLooseBound) names.push_back(size.name);
  }
  return names;
}

std::vector<std::string> add_declared_bounds(Model& model, Profile& profile) {
  Profile trial = profile;
  const Domain open = infer(model, profile);
  for (const DataSize& size : open.data_sizes()) {
    if (open.counts.contains(open.source(size.symbol).value) &&
        open.ranges().upper(size.symbol) == kUnbounded)
      trial.bounds[size.name].max = std::max(kTrialBound, open.ranges().lower(size.symbol));
  }
  if (trial.bounds.size() == profile.bounds.size()) return {};
  // With any bound, a formula takes the place of the declaration.
  const Domain domain = infer(model, trial);
  const std::vector<const Value*> values = shaped_results(model);
  std::vector<std::string> names;
  for (const DataSize& size : domain.data_sizes()) {
    if (!trial.bounds.contains(size.name) || profile.bounds.contains(size.name)) continue;
    int64_t most = 0;
    for (const Value* value : values) {
      if (!value->declaration || !value->declaration->dims ||
          std::ssize(*value->declaration->dims) != value->rank())
        continue;
      for (int axis = 0; const Declaration::Dim& dim : *value->declaration->dims) {
        const std::optional<int64_t> excess = (value->shape()[axis++] - size.symbol).constant();
        if (excess && dim.size > 0) most = std::max(most, checked_add(dim.size, -*excess));
      }
    }
    if (most == 0 || most < domain.ranges().lower(size.symbol)) continue;
    profile.bounds[size.name] = {std::nullopt, most, most};
    names.push_back(size.name);
  }
  return names;
}

void check_bounds(Model& model, const Profile& profile) {
  if (profile.bounds.empty()) return;
  const Domain domain = infer(model, profile);
  for (const auto& bound : profile.bounds) {
    const auto is_named = [&](const DataSize& size) {
      return size.name == bound.first || domain.source(size.symbol).value->name == bound.first;
    };
    if (std::ranges::any_of(domain.data_sizes(), is_named)) continue;
    std::vector<std::string> names;
    for (const DataSize& size : sizes_in_shapes(model, domain)) names.push_back(size.name);
    if (names.empty())
      throw InputError(
          "--bound names '{}', but no size in this model depends on data; for an input, use --dim",
          bound.first);
    const std::vector<std::string> unbounded = unbounded_sizes(model, profile);
    if (!unbounded.empty()) names = unbounded;
    names.resize(std::min(names.size(), kNamesShown));
    throw InputError(
        "--bound names '{}', which is not a size that depends on data; `inspect` lists those, such as '{}'",
        bound.first, fmt::join(names, "', '"));
  }
}

}  // namespace onnxfit
