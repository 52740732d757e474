#include "runtime/host_memory.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "support/arithmetic.h"
#include "support/system.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int64_t kHeader = 64;           // holds the block's size, and keeps the alignment
constexpr int64_t kMappedFrom = 1 << 20;  // malloc would keep such blocks resident after they are freed

std::mutex cap_turn;
std::atomic<int64_t> cap{kUnbounded};
std::atomic<int64_t> in_use{0};
std::atomic<int64_t> refused{0};

void* system_block(int64_t size) {
  return size < kMappedFrom ? operator new (size, std::align_val_t{kHeader}, std::nothrow)
                            : os::map_pages(size);
}

}  // namespace

void* allocate_metered(int64_t bytes) {
  const int64_t size = (ceil_div(std::min(bytes, int64_t{1} << 56), kHeader) + 1) * kHeader;
  const int64_t before = in_use.fetch_add(size);
  void* block = before + size <= cap ? system_block(size) : nullptr;
  if (block == nullptr) {
    in_use -= size;
    ++refused;
    throw OutOfMemory(fmt::format("not enough memory for {} beside the {} in use", format_bytes(bytes),
                                  format_bytes(before)));
  }
  *static_cast<int64_t*>(block) = size;
  return static_cast<char*>(block) + kHeader;
}

void free_metered(void* block) {
  if (block == nullptr) return;
  void* start = static_cast<char*>(block) - kHeader;
  const int64_t size = *static_cast<int64_t*>(start);
  in_use -= size;
  if (size < kMappedFrom) {
    operator delete (start, std::align_val_t{kHeader});
  } else {
    os::unmap_pages(start, size);
  }
}

MemoryCap::MemoryCap(int64_t bytes) : turn_(cap_turn) { cap = bytes; }
MemoryCap::~MemoryCap() { cap = kUnbounded; }
int64_t MemoryCap::bytes_left() { return cap - in_use; }
int64_t MemoryCap::refusals() { return refused; }

}  // namespace onnxfit
