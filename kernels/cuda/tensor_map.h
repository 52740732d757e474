#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <array>

#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {

// Describes a 16-bit K or V to the copy engine as [batch, head, key, column], to be read in swizzled boxes.
inline CUtensorMap tensor_map(const Problem& problem, const Operand<const void>& operand, int64_t size,
                              uint32_t box_columns, uint32_t box_keys) {
  // Looked up rather than linked, so that the library loads where there is no driver.
  static const auto kEncode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "find cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array extents = {wide(size), wide(problem.keys), wide(problem.kv_heads), wide(problem.batch)};
  const std::array byte_strides = {wide(2 * operand.strides.row), wide(2 * operand.strides.head),
                                   wide(2 * operand.strides.batch)};
  const std::array<cuuint32_t, 4> box = {box_columns, box_keys, 1, 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status = kEncode(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(), const_cast<void*>(operand.data), extents.data(),
      byte_strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA could not describe K or V to the copy engine: error " +
                             std::to_string(status));
  }
  return map;
}

}  // namespace onnxfit::kernels::cuda
