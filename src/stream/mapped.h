// Streams weights in ONNX Runtime on a CPU.
//
// It maps a data file, and copies a weight only to fold or repack it. So each streamed weight is read through
// a Reshape that changes nothing, to a shape that waits for the reader's other operand. The weight is no
// constant then, the Reshape is a view, and what was folded from it is computed just before it is read.
#pragma once

#include "stream/residency.h"

namespace onnxfit {

// It assumes nothing of the shapes.
void keep_mapped(Model& model, Domain& domain, const Residency& residency);

}  // namespace onnxfit
