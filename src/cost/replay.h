// What a session's arena comes to over many runs.
#pragma once

#include "cost/timeline.h"

namespace onnxfit {

// With the inputs. If `sees_smaller_shapes`, smaller requests may come before the timeline's.
int64_t replay_in_arena(const Timeline& timeline, const RuntimeModel& runtime, bool sees_smaller_shapes);

}  // namespace onnxfit
