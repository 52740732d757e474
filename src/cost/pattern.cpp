#include "cost/pattern.h"

#include <algorithm>
#include <map>

#include "cost/costs.h"

namespace onnxfit {
namespace {

// Sizes and the like can split a pattern's gaps. Where very many are alive, more of them add only time.
constexpr int64_t kTinyBytes = 4096;
constexpr size_t kManyBlocks = 128;

}  // namespace

std::vector<Event> events_of(std::span<const Buffer> buffers, size_t first) {
  std::vector<Event> events;
  std::multimap<size_t, size_t> alive;  // by when they are freed
  for (size_t i = first; i <= buffers.size(); ++i) {
    for (; !alive.empty() && alive.begin()->first <= i; alive.erase(alive.begin()))
      events.push_back({alive.begin()->second, false});
    if (i == buffers.size() || buffers[i].bytes == 0) continue;
    events.push_back({i, true});
    alive.emplace(buffers[i].freed, i);
  }
  return events;
}

// Each buffer goes into the smallest gap that holds it, or else at the end.
int64_t pattern_bytes(std::span<const Buffer> buffers, std::span<const Event> events) {
  std::map<int64_t, int64_t> blocks;  // sizes, by offset
  const size_t first = events.empty() ? buffers.size() : events.front().buffer;
  std::vector<int64_t> offsets(buffers.size() - first, -1);
  int64_t size = 0;
  for (const auto [index, takes] : events) {
    const Buffer& buffer = buffers[index];
    int64_t& place = offsets[index - first];
    if (buffer.kind != Buffer::Kind::kPlanned) continue;
    if (!takes) blocks.erase(place);
    if (!takes || (buffer.bytes < kTinyBytes && blocks.size() > kManyBlocks)) continue;
    int64_t end = 0;
    std::optional<std::pair<int64_t, int64_t>> best;  // a gap's size and offset
    const auto consider = [&](int64_t until) {
      if (until - end >= buffer.bytes && (!best || until - end < best->first)) best = {until - end, end};
    };
    for (const auto& [offset, bytes] : blocks) {
      consider(offset);
      end = offset + bytes;
    }
    consider(size);
    place = best ? best->second : end;
    blocks[place] = buffer.bytes;
    size = std::max(size, place + buffer.bytes);
    if (size > kMostCountedBytes) break;
  }
  return size;
}

}  // namespace onnxfit
