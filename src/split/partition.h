// Chooses the places at which stages start.
//
// The search goes by rough bytes, since the account is too slow for every pair of places. Each partition that
// it finds is priced by the account, which corrects the rough figures for the next round.
#pragma once

#include <functional>
#include <optional>

#include "split/places.h"

namespace onnxfit {

inline constexpr int64_t kMaxStages = 64;

struct StagePrice {
  int64_t bytes;        // that the runtime takes
  int64_t for_weights;  // of those
};

struct Partition {
  std::vector<size_t> starts;  // the first step of each stage
  int64_t bytes = 0;           // of the largest stage, if they were priced
  double slowest_share = 1;    // of the time
};

class Partitioner {
 public:
  using Pricing = std::function<std::vector<StagePrice>(const std::vector<size_t>& starts)>;

  Partitioner(const Schedule& schedule, const Graph& graph, const Domain& domain, const Target& target,
              Pricing pricing);

  // Stages of about equal time within the budget, with few bytes between them. There are as many as `devices`
  // if the graph has places for that, or else as few as the budget allows.
  std::optional<Partition> balanced(std::optional<int64_t> budget, std::optional<int64_t> devices);
  // The stages whose largest is least. This depends on no budget.
  Partition leanest(int64_t devices);

 private:
  using Cuts = std::vector<size_t>;                // places, with the first and the last
  using Table = std::vector<std::vector<double>>;  // by the places at which a stage starts and ends

  void forget();
  Table expected_bytes() const;
  std::vector<double> least_worst(const Table& costs, size_t most_stages) const;
  Cuts narrowest(const Table& costs, double most, size_t stages) const;
  Partition unpriced(const Cuts& cuts) const;
  Partition priced(const Cuts& cuts);

  std::vector<Place> places_;
  Shares shares_;
  double base_bytes_;
  Pricing pricing_;
  // What the account has shown of the steps after each place.
  std::vector<double> weight_factors_, extra_bytes_;
  std::map<std::pair<size_t, size_t>, int64_t> known_bytes_;
};

}  // namespace onnxfit
