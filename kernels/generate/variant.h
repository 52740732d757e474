// All that generated code assumes of a call. Calls that agree in this share a kernel.
#pragma once

#include <compare>
#include <vector>

#include "program/call.h"

namespace onnxfit::kernels::generate {

struct Variant {
  struct Knowledge {
    bool is_wide = false;      // an integer that may need 64 bits
    bool is_moderate = false;  // and cannot overflow those
    bool is_safe = false;      // a load within its tensor, or a division of what is not negative by what is positive
    int8_t multiple = 1;       // a size is one of this: 1, 2, 4 or 8
    auto operator<=>(const Knowledge&) const = default;
  };

  // The call must have its ranges.
  static Variant of(const Call& call);

  std::vector<Knowledge> steps;
  bool is_aligned = true;  // every tensor is, to 16 bytes
  auto operator<=>(const Variant&) const = default;
};

// A kernel's arguments: the addresses of the operands and the results, then the sizes that are no constants.
std::vector<uint64_t> arguments_of(const Call& call);
std::vector<Id> varying_sizes(const Code& code);

}  // namespace onnxfit::kernels::generate
