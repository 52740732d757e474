// Which weights stay in the device's memory, as data. An emitter for the target streams the others.
#pragma once

#include <vector>

#include "ops/domain.h"
#include "stream/constants.h"
#include "target/target.h"

namespace onnxfit {

struct StreamableWeight {
  Value* weight;
  int64_t bytes;
  double seconds;  // of the nodes that read it, at the opt shapes
};

struct Residency {
  std::vector<StreamableWeight> resident, streamed;  // each in the order of their first readers
};

// The large floating weights whose readers can wait for them, in the order of their first readers. Those of
// quantised operators are left out, since runtimes have fast kernels only for constant ones. Needs the facts.
std::vector<StreamableWeight> streamable_weights(Model& model, Domain& domain, const Limits& limits);

// Which weights are best kept: a CPU repacks resident ones, which speeds up their work, and a device would
// wait for those whose work is too short to hide a copy.
enum class Keeping { kBusiest, kIdlest };

// At most `most_bytes` stay: by their work for each byte, and of like ones an even spread. A larger limit
// only adds to them.
Residency choose_residency(const std::vector<StreamableWeight>& weights, int64_t most_bytes, Keeping keeping);

int64_t total_bytes(const std::vector<StreamableWeight>& weights);

// An operand that is there only shortly before the node runs, or null.
Value* awaited_operand(const Node& node, const Constants& constants);

}  // namespace onnxfit
