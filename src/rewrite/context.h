// What a pass works on.
#pragma once

#include <functional>

#include "ops/builder.h"
#include "rewrite/journal.h"

namespace onnxfit {

struct Context {
  Model& model;
  Domain& domain;
  Journal& journal;
  std::function<bool(const Value&)> is_large;  // whether a value is worth a rewrite for its size
  std::function<bool(const Value&)> is_too_large = is_large;  // and even one that costs time
};

}  // namespace onnxfit
