// What the user says of dimensions, sizes and outputs by their names. The parsers throw InputError.
#pragma once

#include "profile/profile.h"

namespace onnxfit {

// Each text is a list such as "batch=1:64,tokens=512": one size, MIN:MAX, MIN:OPT:MAX or :MAX.
NamedRanges parse_dimensions(const std::vector<std::string>& lists);
// Likewise, but one number is the most.
NamedRanges parse_bounds(const std::vector<std::string>& lists);

// As they are read.
std::string format_dimension(const std::string& name, const NamedRange& range);
std::string format_bound(const std::string& name, const NamedRange& range);

// The part of an output that is kept, as NumPy would index it.
struct OutputSlice {
  struct Axis {
    int axis;  // negative after a "..."
    int64_t start, end;
    bool is_index;  // of the one element at `start`, without the axis
  };
  std::string name;
  std::string text;        // as it was given
  int indices = 0;         // how many axes it names
  std::vector<Axis> axes;  // those that are not kept whole, in order
};

struct OutputChanges {
  std::vector<OutputSlice> slices;
  std::vector<std::string> dropped;  // a name may hold one `*`

  bool empty() const { return slices.empty() && dropped.empty(); }
};

OutputSlice parse_output_slice(const std::string& text);  // "logits[:,-1:]"

}  // namespace onnxfit
