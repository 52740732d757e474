// Follows a cut back from the nodes that need tiles to the values that are stored.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tile/plan.h"
#include "tile/survey.h"

namespace onnxfit {

// A positive fraction in lowest terms.
struct Ratio {
  int64_t up = 1, down = 1;
  Ratio times(int64_t by_up, int64_t by_down) const;
  bool operator==(const Ratio&) const = default;
};

// A node whose tiles end a pass.
struct Sink {
  int position;
  const Transfer* transfer;
  Step::Role role;
  Ratio step = {};  // relative to the other sinks of its pass
};

// A value that cannot be computed in the tiles that are asked of it.
struct Obstacle {
  const Value* value;
  bool needs_whole;  // and so cannot be kept in shards either
};

struct Traced {
  Pass pass;                        // without its number of tiles
  std::vector<Obstacle> obstacles;  // the pass treats them as stored
  std::vector<int> normalizers;     // positions of the nodes whose statistics it needs
  std::vector<int64_t> sink_steps;  // of each sink, in positions
};

class Tracer {
 public:
  Tracer(Survey& survey, const Plan& plan, bool exact_only)
      : survey_(survey), plan_(plan), exact_only_(exact_only) {}

  // Nothing if the sinks cannot be cut this way at all.
  std::optional<Traced> trace(std::span<const Sink> sinks);
  Storage storage_of(const Value* value) const;

 private:
  class Walk;
  Survey& survey_;
  const Plan& plan_;
  bool exact_only_;
};

// Calls `visit` with each stored value that the pass reads.
void for_each_read(const Pass& pass, const Survey& survey, const std::function<void(const Value*)>& visit);

// The parts whose tiles a step keeps: they must be right wherever the tile owns them.
const std::vector<int>& kept_parts(const Step& step);
int first_kept_part(const Step& step);  // kWholeValue if it keeps none

}  // namespace onnxfit
