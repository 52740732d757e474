// fp16 has the 11 significant bits of TF32, at twice the speed and half the bytes. What it lacks is range, so
// each head is scaled by a power of two that puts its largest entry just under 2^15.
#include <algorithm>

#include "cuda/fragments.cuh"
#include "cuda/launch.h"

namespace onnxfit::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStripRows = 32;  // A warp's unit of work.
constexpr int kChunk = 8;       // Entries for each thread and step.
constexpr int64_t kAlignment = 256;

struct Copy {
  Operand<const void> source;
  int64_t batch, heads, rows, size;
  uint4* destination;  // Dense, as [batch, head, row, column].
  unsigned* largest;   // For each head, as the bits of a float.
  float* units;

  constexpr int64_t strips() const { return batch * heads * ceil_div<int64_t>(rows, kStripRows); }
};

struct Copies {
  Copy of[3];
};

Copies copies_of(const Problem& problem) {
  return {{{problem.q, problem.batch, problem.heads, problem.queries, problem.qk_size},
           {problem.k, problem.batch, problem.kv_heads, problem.keys, problem.qk_size},
           {problem.v, problem.batch, problem.kv_heads, problem.keys, problem.v_size}}};
}

int64_t head_count(const Problem& problem) { return problem.batch * (problem.heads + 2 * problem.kv_heads); }

// The flag, then each head's largest entry, then each head's unit.
int64_t header_bytes(const Problem& problem) {
  return ceil_div<int64_t>((1 + 2 * head_count(problem)) * sizeof(float), kAlignment) * kAlignment;
}

int64_t bytes_of(const Copy& copy) { return copy.batch * copy.heads * copy.rows * copy.size * sizeof(Half); }

struct Chunk {
  float4 low, high;

  // Compared as integers, so that NaN is larger than all else.
  ONNXFIT_DEVICE unsigned largest() const {
    unsigned bits = 0;
    for (const float entry : {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}) {
      bits = max(bits, __float_as_uint(entry) & 0x7fffffff);
    }
    return bits;
  }
};

struct Strip {
  int64_t head, first_row;  // The head counts through the batch.

  ONNXFIT_DEVICE Strip(const Copy& copy, int64_t index) {
    const int64_t per_head = ceil_div<int64_t>(copy.rows, kStripRows);
    head = index / per_head;
    first_row = (index - head * per_head) * kStripRows;
  }

  // Calls visit(chunk, its index in the destination) for this lane's share.
  template <class Visit>
  ONNXFIT_DEVICE void for_each_chunk(const Copy& copy, const Visit& visit) const {
    const float* const start = static_cast<const float*>(copy.source.data) +
                               copy.source.strides.offset(head / copy.heads, head % copy.heads, first_row);
    const unsigned per_row = copy.size / kChunk;
    const unsigned count = std::min(int64_t{kStripRows}, copy.rows - first_row) * per_row;
#pragma unroll 4
    for (unsigned i = lane(); i < count; i += kWarpSize) {
      const auto* at =
          reinterpret_cast<const float4*>(start + i / per_row * copy.source.strides.row) + i % per_row * 2;
      visit(Chunk{__ldg(at), __ldg(at + 1)}, (head * copy.rows + first_row) * per_row + i);
    }
  }
};

ONNXFIT_DEVICE int64_t first_strip() { return int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize; }
ONNXFIT_DEVICE int64_t strip_step() { return int64_t{gridDim.x} * kWarps; }

__global__ void measure_heads(const __grid_constant__ Copies copies) {
  const Copy& copy = copies.of[blockIdx.y];
  for (int64_t index = first_strip(); index < copy.strips(); index += strip_step()) {
    const Strip strip(copy, index);
    unsigned largest = 0;
    strip.for_each_chunk(copy, [&](const Chunk& chunk, int64_t) { largest = max(largest, chunk.largest()); });
    largest = __reduce_max_sync(kAllLanes, largest);
    if (lane() == 0) atomicMax(copy.largest + strip.head, largest);
  }
}

__global__ void convert_heads(const __grid_constant__ Copies copies, unsigned* lossy) {
  const Copy& copy = copies.of[blockIdx.y];
  for (int64_t index = first_strip(); index < copy.strips(); index += strip_step()) {
    const Strip strip(copy, index);
    // Clamped, so that the product of two units and the scale stays an ordinary float.
    const int exponent = min(max(static_cast<int>(copy.largest[strip.head] >> 23) - 127, -24), 50);
    const float factor = ldexpf(1, 14 - exponent);
    if (strip.first_row == 0 && lane() == 0) copy.units[strip.head] = ldexpf(1, exponent - 14);
    strip.for_each_chunk(copy, [&](const Chunk& chunk, int64_t at) {
      const float largest = __uint_as_float(chunk.largest());
      if (largest != 0 && !(largest * factor >= 0x1p-14F && largest * factor < 0x1p15F)) *lossy = 1;
      const auto pair = [&](float low, float high) { return pack<Half>(low * factor, high * factor); };
      copy.destination[at] = {pair(chunk.low.x, chunk.low.y), pair(chunk.low.z, chunk.low.w),
                              pair(chunk.high.x, chunk.high.y), pair(chunk.high.z, chunk.high.w)};
    });
  }
}

Operand<const void> operand_of(const Copy& copy) {
  return {copy.destination, {copy.heads * copy.rows * copy.size, copy.rows * copy.size, copy.size, 1}};
}

}  // namespace

int64_t narrowed_bytes(const Problem& problem) {
  int64_t bytes = header_bytes(problem);
  for (const Copy& copy : copies_of(problem).of) bytes += bytes_of(copy);
  return bytes;
}

Narrowed narrow(const Problem& problem, void* scratch, cudaStream_t stream) {
  auto* const lossy = static_cast<unsigned*>(scratch);
  unsigned* largest = lossy + 1;
  char* destination = static_cast<char*>(scratch) + header_bytes(problem);
  int64_t strips = 0;
  Copies copies = copies_of(problem);
  for (Copy& copy : copies.of) {
    copy.destination = reinterpret_cast<uint4*>(destination);
    copy.largest = largest;
    copy.units = reinterpret_cast<float*>(largest + head_count(problem));
    destination += bytes_of(copy);
    largest += copy.batch * copy.heads;
    strips = std::max(strips, copy.strips());
  }
  check(cudaMemsetAsync(scratch, 0, header_bytes(problem), stream), "clear the scratch memory");
  const dim3 grid(std::min(kMaxBlocks, ceil_div<int64_t>(strips, kWarps)), std::size(copies.of));
  measure_heads<<<grid, kThreads, 0, stream>>>(copies);
  convert_heads<<<grid, kThreads, 0, stream>>>(copies, lossy);

  const auto& [q, k, v] = copies.of;
  TensorProblem narrowed = {problem, q.units, k.units, v.units};
  narrowed.q = operand_of(q);
  narrowed.k = operand_of(k);
  narrowed.v = operand_of(v);
  return {narrowed, lossy};
}

}  // namespace onnxfit::kernels::cuda
