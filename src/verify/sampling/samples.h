// Which elements of a region's result are checked.
#pragma once

#include "verify/agreement.h"
#include "verify/sampling/reference.h"

namespace onnxfit {

// Compares the region's result in `activations` with the original's on a sparse grid, on a whole line along
// each axis, which crosses every border between tiles, and on an element that is not finite, if there is one.
// Clears `complete` if it had to leave out a line. Throws CannotSample if not even the grid can be had.
Verdict check_samples(const Reference::Setting& setting, const Region& region, const Arrays& activations,
                      Precision precision, bool& complete);

}  // namespace onnxfit
