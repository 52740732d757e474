// Says why no offer keeps the limits, and what was found to work.
#pragma once

#include "driver/offers.h"

namespace onnxfit {

// `least_bytes` is the least budget that anything keeps; nothing if the element limit is what fails.
DoesNotFit refusal(const Model& original, const FitSettings& settings, Offers& offers,
                   std::optional<int64_t> least_bytes);

std::string memory_flag(int64_t bytes);  // "--memory 512MiB", rounded up

}  // namespace onnxfit
