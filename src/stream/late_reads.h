// Streams weights in ONNX Runtime, by making each reader wait for its own.
//
// On a CPU the runtime maps a data file, and copies a weight only to fold or repack it. So each streamed
// weight is read through a Reshape that changes nothing, to a shape that waits for the reader's other
// operand. The weight is no constant then, the Reshape is a view, and what was folded from it is computed
// just before it is read.
//
// With the kernel library, a node of ours gives the reader a copy. On a CPU it then unmaps the file's pages.
// On CUDA it takes the weight in the host's memory, so the runtime leaves it there, and needs no Reshape.
#pragma once

#include "stream/residency.h"

namespace onnxfit {

struct Delivery {
  bool uses_kernels = false;
  int64_t ring_bytes = 0;  // of the device's memory, for weights that arrive early; 0 on a CPU
};

// It assumes nothing of the shapes.
void read_late(Model& model, Domain& domain, const Residency& residency, const Delivery& delivery);

}  // namespace onnxfit
