// What a session's arena comes to over many runs.
#pragma once

#include <span>

#include "cost/timeline.h"

namespace onnxfit {

// With the inputs, and without the weights. Requests of these shares of the timeline's sizes may or may not
// come before it.
int64_t replay_in_arena(const Timeline& timeline, const RuntimeModel& runtime, bool has_pattern,
                        const Guess& guess, std::span<const double> earlier_shares);

}  // namespace onnxfit
