// The places at which a schedule may be cut, and rough figures of what lies between them.
#pragma once

#include <vector>

#include "split/schedule.h"

namespace onnxfit {

struct Place {
  size_t step;     // the first after it
  double seconds;  // of all steps before it
  double width;    // the bytes that cross it at the opt shapes
};

// The narrowest of each short stretch, with the start and the end.
std::vector<Place> places_of(const Schedule& schedule, const Domain& domain);

// What the steps from one place to the next add to a stage, at the largest shapes.
struct Share {
  double weights = 0, received = 0;  // that the stage has not read before
  double live = 0;                   // the most that is alive of the stage's own values
};

class Shares {
 public:
  Shares(const std::vector<Place>& places, const Schedule& schedule, const Graph& graph, const Domain& domain,
         const Target& target);
  // Of the steps after `place`, in a stage that starts at the place `first`.
  const Share& at(size_t first, size_t place) const { return rows_[first][place]; }

 private:
  std::vector<std::vector<Share>> rows_;
};

}  // namespace onnxfit
