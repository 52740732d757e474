// The passes of `fit`, in order.
#pragma once

#include <span>

#include "driver/compilation.h"

namespace onnxfit {

struct CompilerPass {
  std::string_view name;
  void (*run)(Compilation&);
};

// These run once for each variant, and the others for each of its routes that is priced.
std::span<const CompilerPass> drafting_passes();
std::span<const CompilerPass> finishing_passes();

}  // namespace onnxfit
