// Emits the nodes of a pass, one tile after another.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// What passes leave for later ones.
struct Emitted {
  std::unordered_map<const Value*, Values> slabs;
  std::unordered_map<int, Values> statistics;  // by the position of their node
  // A vector [0] that the last tile produced. Each tile waits for the one before, or a runtime would be free
  // to run them all at once, and to merge the twins that recomputation makes.
  Value* token = nullptr;
};

// Where one tile lies, in units.
struct Placement {
  Expr offset, length;
  Expr begin, end;  // of what it owns
  bool is_last = false;
};

class PassEmitter {
 public:
  PassEmitter(const Pass& pass, const std::vector<Node*>& nodes, const Plan& plan, Builder& build,
              Emitted& emitted);

  // Emits every tile, and defines the results.
  void emit();
  // Emits a pass whose one sink is stitched, for the positions [begin, begin + length) of its first result
  // alone.
  Value* emit_range(Expr begin, Expr length);

 private:
  struct Span {
    Expr offset, length;
  };
  Placement place(int64_t tile) const;
  Placement place_around(Expr begin, Expr end, Expr owned) const;
  void emit_tile(const Placement& placement);
  void compute(const Step& step);
  void fold(const Step& step);
  void keep(const Step& step);
  void finish(const Step& step);

  Span span(int part);
  Span owned(int part) const;
  Value* tile(int part);
  Value* crop(int part, Span range);
  Value* read(const Part& part, Span range);
  Value* stitch(const Values& pieces, const Cut& cut, const Shape& shape);

  const Pass& pass_;
  const std::vector<Node*>& nodes_;
  const Plan& plan_;
  Builder& build_;
  Emitted& emitted_;
  Placement placement_;
  Values tiles_;    // by part
  Values results_;  // of the current tile
  std::unordered_map<Expr, std::map<int64_t, Expr>> lengths_;
  std::map<int, std::vector<Values>> pieces_;  // by part, then by slab
  std::map<const Step*, Values> states_;
};

}  // namespace onnxfit
