// A plan is data: which results are stored, and the passes over tiles that compute the rest.
//
// All tensors of a pass are measured in one unit, of which each has its own `step` of positions. Taking r
// units out of the middle of each leaves tensors on which the nodes run unchanged. A tile is such a shortened
// copy, slid along by whole units: at either end of the tensor its border is the true one, and elsewhere its
// wrong halos are cropped from the results.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tile/cut.h"

namespace onnxfit {

// How the results of a node exist.
enum class Storage : uint8_t {
  kWhole,
  kShards,      // as several tensors, divided along an axis that no pass cuts
  kRecomputed,  // only as tiles, computed by each pass that needs them
};

struct Shards {
  int axis;
  int64_t size;  // of each along the axis, but for the last
};

// The tiles of one value.
struct Part {
  Value* value;
  Cut cut;
  int64_t step = 1;
  int64_t before = 0, after = 0;  // how many positions are wrong at a border that is not the tensor's
  bool is_source = true;          // sliced from a stored value
};

// A node at work on tiles. Operands and results are indices of parts, or kWholeValue.
inline constexpr int kWholeValue = -1;
struct Step {
  enum class Role : uint8_t {
    kInner,       // its results are recomputed
    kStitch,      // its results' tiles are joined and stored
    kFold,        // its operands' tiles are folded into its results
    kStatistics,  // its operands' tiles are folded into statistics, for later passes
  };
  int position;
  const Transfer* transfer;
  Role role;
  std::vector<int> inputs = {};
  std::vector<int> outputs = {};
  // Slices of weights must stay constant. Where a step has no other tiles, this whole operand keeps it in
  // turn.
  std::optional<size_t> waiting_operand = std::nullopt;
};

struct Pass {
  std::vector<Part> parts;
  std::vector<Step> steps;  // in the graph's order
  int position = 0;         // of the node in whose place it runs
  Expr units;
  int64_t lead = 0, trail = 0;  // units of halo on each side of what a tile owns
  int64_t least = 1;            // units in the shortest tile that every node accepts
  int64_t tiles = 1;
  bool is_loop = false;
  bool uses_sequences = false;  // see tile/rolled.h
  bool avoids_pattern = false;  // it carries a sequence, if only an empty one
  // A Loop's tiles are longer by as much as this is below its largest, up to `longest` units.
  Expr girth = 1;
  int64_t longest = kUnbounded;
  std::unordered_set<const Value*> own_weights;  // those of which a loop's body holds a copy
};

struct Plan {
  std::vector<Storage> storage;  // by position
  std::unordered_map<const Value*, Shards> shards;
  std::vector<Pass> passes;     // in order
  bool orders_by_data = false;  // for a compiler that works out every size before it schedules anything
  bool sizes_on_host = false;   // so that a Size would copy its whole operand from the device
};

}  // namespace onnxfit
