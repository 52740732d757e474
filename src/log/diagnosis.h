// Ties the failure in a log to a tensor of the model.
#pragma once

#include "ir/graph.h"
#include "log/log.h"
#include "target/target.h"

namespace onnxfit {

struct Diagnosis {
  std::string cause;   // "limit", "memory", "neither", or "unknown" for want of sizes
  std::string tensor;  // empty if none is at fault
  std::string explanation;
  std::optional<int64_t> memory;  // a budget that suits the card and avoids the failure
};

// The limit on one buffer that the log shows, if it should replace the target's.
std::optional<int64_t> byte_limit_in(const Log& log, const Target& target);

// Infers the model's facts again.
Diagnosis diagnose(const Log& log, Model& model, const Profile& profile, const Limits& limits);

}  // namespace onnxfit
