// The CUDA source of a region, and of the attention kernels around a computed mask.
#pragma once

#include <string>

#include "cuda/attention.h"
#include "generate/variant.h"

namespace onnxfit::kernels::generate {

// How a region's threads divide its rows and columns.
struct RegionShape {
  int lanes = 1;        // neighbouring columns, in one vector
  int chunks = 1;       // vectors for each thread
  int row_threads = 0;  // 0 if there is one row, which all blocks share
  int threads = 0;

  static RegionShape of(const Call& call, const Variant& variant);
  int64_t blocks(const Call& call) const;
};

// Its kernel is named "region".
std::string region_source(const Call& call, const Variant& variant);

// What the lists of tiles can use of a mask, and so whether there are any.
struct Listing {
  bool exists = false, by_batch = false, by_query = false;

  static Listing of(const Code& code);
};

// Its kernels are "tensor", "listing" if there are lists, and "exact" for fp32.
std::string mask_source(const Call& call, const Variant& variant, const cuda::Route& route);

}  // namespace onnxfit::kernels::generate
