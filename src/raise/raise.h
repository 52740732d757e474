// Puts one canonical form in place of each way of spelling it.
#pragma once

#include "ops/builder.h"
#include "raise/spellings.h"

namespace onnxfit {

// Each form is named after the result that it stands for.
Spellings raise_forms(Model& model, Domain& domain);

}  // namespace onnxfit
