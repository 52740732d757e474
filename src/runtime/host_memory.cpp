#include "runtime/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <string>

#include "support/arithmetic.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int64_t kHeader = 64;           // holds the block's size, and keeps the alignment
constexpr int64_t kMappedFrom = 1 << 20;  // malloc would keep such blocks resident after they are freed

std::mutex cap_turn;
std::atomic<int64_t> cap{kUnbounded};
std::atomic<int64_t> in_use{0};
std::atomic<int64_t> refused{0};

// The number after `key` in a file of the kernel's, or the file's first number if the key is empty.
int64_t number_in(const char* path, std::string_view key, int64_t otherwise) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

void* system_block(int64_t size) {
  if (size < kMappedFrom) return std::aligned_alloc(kHeader, size);
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

}  // namespace

int64_t free_host_bytes() {
  const int64_t machine = saturating_mul(number_in("/proc/meminfo", "MemAvailable:", kUnbounded), 1024);
  const int64_t container = number_in("/sys/fs/cgroup/memory.max", "", kUnbounded) -
                            number_in("/sys/fs/cgroup/memory.stat", "anon", 0);
  return std::min(machine, container);
}

int64_t resident_bytes() { return number_in("/proc/self/status", "VmRSS:", 0) * 1024; }
int64_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:", 0) * 1024; }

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
    std::free(start);
  } else {
    munmap(start, size);
  }
}

MemoryCap::MemoryCap(int64_t bytes) : turn_(cap_turn) { cap = bytes; }
MemoryCap::~MemoryCap() { cap = kUnbounded; }
int64_t MemoryCap::bytes_left() { return cap - in_use; }
int64_t MemoryCap::refusals() { return refused; }

}  // namespace onnxfit
