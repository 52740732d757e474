// Chooses among the offers. This is the only place that sees the size of a budget.
#pragma once

#include "driver/offers.h"

namespace onnxfit {

struct Choice {
  const Offer* offer;
  Price price;
};

std::optional<Choice> fastest_within(const Offers& offers, int64_t budget);
std::optional<Choice> cheapest(const Offers& offers);
// Without a budget: the fastest, or for a target that spares memory one that is nearly as fast and far
// smaller. Those within `harmless_bytes` come before all others.
std::optional<Choice> best_value(const Offers& offers, const Target& target,
                                 int64_t harmless_bytes = kUnbounded);

}  // namespace onnxfit
