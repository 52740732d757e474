// Emits the nodes of one tile of a pass.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tile/plan.h"

namespace onnxfit {

// What passes leave for later ones.
struct Emitted {
  std::unordered_map<const Value*, Values> shards;
  std::unordered_map<int, Values> statistics;  // by the position of their node
  // A vector [0] that the last tile produced. Each tile waits for the one before, or a runtime would be free
  // to run them all at once, and to merge the twins that recomputation makes.
  // If the plan orders by data, it is computed from elements of that tile, and must never reach a size.
  Value* token = nullptr;
};

// A pass, and the graph that it is emitted into.
struct Emission {
  const Pass& pass;
  const std::vector<Node*>& nodes;  // by position
  const Plan& plan;
  Emitted& emitted;
  bool leaves_token = true;  // else the next pass waits for this one's results anyway
};

// What all tiles of a pass give together.
struct Gathered {
  std::map<int, Values> stitched;  // by part: its shards, or the whole
  std::map<const Step*, Values> states;
};

struct Span {
  Expr offset, length;
};

class TileEmitter {
 public:
  TileEmitter(const Emission& emission, Builder& build);

  // Starts on the tile that covers these units. Its work waits for `token`, if given.
  void begin(Span units, Value* token);
  // Emits a step that has tiles as results.
  void compute(const Step& step);
  // Folds these positions of a step's operands into the state, and returns the new one. A step that
  // carries its state gets its result's tile too, which is right at these positions alone.
  Values fold(const Step& step, Span range, const Values& state);

  // The positions that the tile holds of a part, wrong halos included.
  Span span(int part);
  Value* crop(int part, Span range);
  // As `crop`, but a range that ends past the tile repeats its last position.
  Value* crop_padded(int part, Span range);
  // A piece of a stored part, divided as the whole is.
  Values shards_of(int part, Value* piece);

 private:
  Value* tile(int part);
  Values carry(const Step& step, Tile& work);
  Value* read(int part, Span range);
  Value* take(Value* value, int part, Expr extent, Span range, Value* token);
  bool takes_by_index(const Value& value, Expr extent, Span range, const Value* token);

  const Emission& emission_;
  const Pass& pass_;
  Builder& build_;
  Span units_;
  Value* token_ = nullptr;
  Values tiles_;  // by part
  std::unordered_map<Expr, std::map<int64_t, Expr>> lengths_;
};

// The tile around the units [begin, end), of which there are at most `most`.
Span tile_around(const Pass& pass, Expr begin, Expr end, Expr most);

}  // namespace onnxfit
