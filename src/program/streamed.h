// The node that brings in a streamed weight. docs/kernels.md describes it.
#pragma once

namespace onnxfit::program {

inline constexpr const char* kStreamedName = "OnnxfitStreamed";
inline constexpr const char* kRingBytes = "ring_bytes";  // its one attribute

}  // namespace onnxfit::program
