// The buffers of one run of a model, in the order in which a runtime takes and frees them.
#pragma once

#include <vector>

#include "analysis/sizes.h"
#include "cost/guess.h"
#include "target/target.h"

namespace onnxfit {

struct Buffer {
  enum class Kind : uint8_t {
    kInput,    // the caller's
    kOutput,   // the caller's, once the run is over
    kPlanned,  // a memory pattern has a place for it
    kLoose,    // taken anew on each run
    kApart,    // likewise, and on a device outside its stream
  };
  Kind kind;
  int64_t bytes;
  size_t freed;        // before the buffer of this index is taken
  const Value* value;  // null for a workspace
};

struct Timeline {
  struct Step {
    const Node* node;
    size_t end;  // of the buffers that are taken by the time it has run
  };
  // The matrices that products read, which a runtime packs anew.
  struct Matrices {
    int64_t outermost = 0;  // weights of the main graph
    int64_t inner = 0;      // folded, or a subgraph's own
  };
  struct Weights {
    int64_t stored = 0;      // in the file
    int64_t held = 0;        // by the runtime while it runs, with the constants that it has folded
    int64_t mapped = 0;      // streamed from a data file, and in no other figure
    int64_t in_transit = 0;  // what a device takes outside its arena to stream those
    int64_t folded = 0;      // all that it computes while it loads
    int64_t filters = 0;     // those that it repacks
    Matrices of_main_graph, of_subgraphs;  // by where they are read
    int64_t largest = 0;
    std::vector<int64_t> sizes;  // of those that it holds
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // the main graph's nodes, in the order in which they run
  Weights weights;
  int64_t nodes = 0;   // with those of subgraphs
  int64_t depths = 0;  // of all nodes together
  int64_t subgraphs = 0;
};

Timeline timeline_of(const Graph& graph, const Target& target, const Measure& measure,
                     const Guess& guess = Guess());

int64_t weight_bytes(const Graph& graph);  // with those of its subgraphs
// 1 for any other node, or if nothing bounds them.
int64_t trips_of(const Node& loop, const Measure& measure);

// The bytes that are alive once each buffer is taken.
std::vector<int64_t> live_bytes(const Timeline& timeline);

}  // namespace onnxfit
