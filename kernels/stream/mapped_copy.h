// Copies a weight out of a mapped file.
#pragma once

#include <cstddef>
#include <span>

#include "program/call.h"

namespace onnxfit::kernels {

// The file's pages then leave the process, and stay in the system's cache. Any other memory is only read.
void copy_and_unmap(std::span<const std::byte> from, std::byte* to, const ParallelFor& parallel_for);

}  // namespace onnxfit::kernels
