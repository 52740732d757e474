// A cap on how much of the host's memory arrays and checked sessions take.
#pragma once

#include <cstdint>
#include <mutex>
#include <stdexcept>

namespace onnxfit {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Aligned for any vector unit. Throws OutOfMemory instead of passing the cap.
void* allocate_metered(int64_t bytes);
void free_metered(void* block);

// While it lives, metered blocks take at most `bytes` together. ONNX Runtime has one allocator for the
// whole process, so a second cap waits for the first to end.
class MemoryCap {
 public:
  explicit MemoryCap(int64_t bytes);
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap();

  static int64_t bytes_left();
  static int64_t refusals();  // so far in this process

 private:
  std::unique_lock<std::mutex> turn_;
};

}  // namespace onnxfit
