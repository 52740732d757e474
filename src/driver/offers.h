// The list of all plans for a model. Nothing in it depends on the size of a budget.
#pragma once

#include <deque>
#include <vector>

#include "driver/draft.h"

namespace onnxfit {

struct Offer {
  Draft* draft;
  Goal goal;
  double seconds;        // by the plan; a second cut may turn out slower
  int64_t tensor_bytes;  // with weights and inputs
  Stage::Cost cost;      // of its route
  int64_t least_price;   // what it is taken to cost at least, before it is priced
};

struct Offers {
  std::deque<Draft> drafts;  // the first makes every rewrite that saves memory
  std::vector<Offer> all;    // the fastest first
};

Offers list_offers(const Model& original, const FitSettings& settings);

}  // namespace onnxfit
