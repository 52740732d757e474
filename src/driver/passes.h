// The passes of `fit`, in order.
#pragma once

#include <span>

#include "driver/compilation.h"

namespace onnxfit {

struct CompilerPass {
  std::string_view name;
  void (*run)(Compilation&);
};

std::span<const CompilerPass> passes();

}  // namespace onnxfit
