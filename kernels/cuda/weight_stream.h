// Brings weights from the host to the current CUDA device while earlier kernels run. Needs no CUDA header.
//
// A second stream copies them into a ring on the device, in the order in which they were last asked for. A
// wrong guess at that order costs time, and never changes a result. Only the ring is written ahead, so a run
// that fails leaves no copy on its way into the runtime's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "program/call.h"

namespace onnxfit::kernels::cuda {

// One node's reading of a weight.
class StreamedWeight {
 public:
  // Keeps a page-locked copy, which readers of the same bytes share. Those with the same `ring_bytes` share a
  // ring.
  StreamedWeight(std::span<const std::byte> weight, int64_t ring_bytes, const ParallelFor& parallel_for);
  StreamedWeight(const StreamedWeight&) = delete;
  StreamedWeight& operator=(const StreamedWeight&) = delete;
  ~StreamedWeight();

  bool is_of(std::span<const std::byte> weight) const;
  // `to` has the weight for whatever comes later in the stream.
  void deliver(void* to, void* stream);

 private:
  class Ring;
  struct Reading;

  std::shared_ptr<Ring> ring_;
  std::shared_ptr<Reading> reading_;
};

}  // namespace onnxfit::kernels::cuda
