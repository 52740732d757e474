#include "driver/select.h"

#include <algorithm>
#include <cmath>

#include "driver/tiles.h"

namespace onnxfit {
namespace {

// Half the memory is worth this power of two in time.
constexpr double kWorthOfHalving = 1.0 / 16;
constexpr double kCostOfHarm = 1e6;

std::optional<Choice> priced(const Offer& offer, int64_t most_bytes) {
  if (offer.least_price > most_bytes) return std::nullopt;
  std::optional<Price> price = offer.draft->price(offer.goal, most_bytes);
  if (!price || price->bytes > most_bytes) return std::nullopt;
  price->bytes = std::max(price->bytes, offer.least_price);
  price->seconds = std::max(price->seconds, offer.seconds);
  return Choice{&offer, *price};
}

// The choice of least cost. An offer's `hope` is never more than its `cost`.
std::optional<Choice> least_costly(const Offers& offers, const std::function<double(const Offer&)>& hope,
                                   const std::function<double(const Choice&)>& cost,
                                   const std::function<int64_t(const std::optional<Choice>&)>& most_bytes) {
  std::vector<const Offer*> order;
  for (const Offer& offer : offers.all) order.push_back(&offer);
  std::ranges::stable_sort(order, {}, [&](const Offer* offer) { return hope(*offer); });
  std::optional<Choice> best;
  for (const Offer* offer : order) {
    if (best && hope(*offer) >= cost(*best)) break;
    const std::optional<Choice> choice = priced(*offer, most_bytes(best));
    if (choice && (!best || cost(*choice) < cost(*best))) best = choice;
  }
  return best;
}

}  // namespace

std::optional<Choice> fastest_within(const Offers& offers, int64_t budget) {
  return least_costly(
      offers, &Offer::seconds, [](const Choice& choice) { return choice.price.seconds; },
      [&](const std::optional<Choice>&) { return budget; });
}

std::optional<Choice> cheapest(const Offers& offers) {
  return least_costly(
      offers, [](const Offer& offer) { return static_cast<double>(offer.least_price); },
      [](const Choice& choice) { return static_cast<double>(choice.price.bytes); },
      [](const std::optional<Choice>& best) { return best ? best->price.bytes : kUnbounded; });
}

std::optional<Choice> best_value(const Offers& offers, const Target& target, int64_t harmless_bytes) {
  const auto weight = [&](const Offer& offer) {
    const double bytes = std::max(static_cast<double>(offer.tensor_bytes), kHarmlessBytes);
    return target.spares_memory ? std::pow(bytes, kWorthOfHalving) : 1;
  };
  const auto harm = [&](int64_t bytes) { return bytes > harmless_bytes ? kCostOfHarm : 1; };
  return least_costly(
      offers, [&](const Offer& offer) { return offer.seconds * weight(offer) * harm(offer.least_price); },
      [&](const Choice& choice) {
        return choice.price.seconds * weight(*choice.offer) * harm(choice.price.bytes);
      },
      [](const std::optional<Choice>&) { return kUnbounded; });
}

}  // namespace onnxfit
