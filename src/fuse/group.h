// The nodes that become one fused node, with its program.
#pragma once

#include "fuse/lowering.h"

namespace onnxfit {

struct Group {
  Node* last = nullptr;  // the fused node takes its place
  Values results;
  ValueSet inlined;  // all that it computes, results included
  Writer writer;     // holds the program
};

}  // namespace onnxfit
