#include "stream/mapped_copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <vector>

namespace onnxfit::kernels {
namespace {

// The system maps a page's neighbours with it, but none past such a boundary.
constexpr int64_t kPieceBytes = 2 << 20;

// Whether the system would give the same bytes again. It would give zeros for the heap's pages, and lose the
// changes to a private mapping.
bool belong_to_a_file(uintptr_t first_page, uintptr_t pages) {
  constexpr uint64_t kOfFile = uint64_t{1} << 61U;
  std::vector<uint64_t> entries(pages);
  std::ifstream map;
  map.rdbuf()->pubsetbuf(nullptr, 0);
  map.open("/proc/self/pagemap", std::ios::binary);
  map.seekg(static_cast<std::streamoff>(first_page * sizeof(uint64_t)));
  map.read(reinterpret_cast<char*>(entries.data()), static_cast<std::streamsize>(pages * sizeof(uint64_t)));
  return map && std::ranges::all_of(entries, [](uint64_t entry) { return (entry & kOfFile) != 0; });
}

void unmap(std::span<const std::byte> bytes) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t pages = (address % page + bytes.size() + page - 1) / page;
  if (belong_to_a_file(address / page, pages))
    madvise(const_cast<std::byte*>(bytes.data()) - address % page, pages * page, MADV_DONTNEED);
}

}  // namespace

void copy_and_unmap(std::span<const std::byte> from, std::byte* to, const ParallelFor& parallel_for) {
  const int64_t size = std::ssize(from);
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(from.data()) % kPieceBytes);
  parallel_for((lead + size + kPieceBytes - 1) / kPieceBytes, [&](int64_t index) {
    const int64_t begin = std::max<int64_t>(index * kPieceBytes - lead, 0);
    const int64_t end = std::min((index + 1) * kPieceBytes - lead, size);
    std::memcpy(to + begin, from.data() + begin, end - begin);
    unmap(from.subspan(begin, end - begin));
  });
}

}  // namespace onnxfit::kernels
