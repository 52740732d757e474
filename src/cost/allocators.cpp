#include "cost/allocators.h"

#include <algorithm>
#include <map>

#include "cost/pattern.h"

namespace onnxfit {
namespace {

// A size beyond the last class is a class of its own.
int64_t class_of(int64_t bytes, const RuntimeModel& runtime) {
  const auto found =
      std::ranges::find_if(runtime.size_classes, [&](const auto& one) { return one[0] >= bytes; });
  return found != runtime.size_classes.end() ? (*found)[0] : bytes;
}

// The device's own, each freed as late as it may be. Every kernel takes at least one.
std::vector<Buffer> pooled_buffers(const Timeline& timeline, const RuntimeModel& runtime) {
  std::vector<Buffer> buffers;
  std::vector<size_t> places;  // among those, of each of the timeline's
  for (const Buffer& buffer : timeline.buffers) {
    places.push_back(buffers.size());
    const bool is_on_host =
        buffer.value != nullptr && buffer.value->type() == DataType::kInt64 && buffer.value->fact.contents;
    if (buffer.bytes > 0 && !is_on_host) buffers.push_back(buffer);
  }
  places.push_back(buffers.size());
  for (Buffer& buffer : buffers) {
    buffer.bytes = class_of(buffer.bytes, runtime);
    buffer.freed =
        std::min(places[buffer.freed] + static_cast<size_t>(runtime.release_delay), buffers.size());
  }
  return buffers;
}

}  // namespace

// A heap takes the smallest gap that will do, as a memory pattern does.
int64_t heap_bytes(const Timeline& timeline) {
  std::vector<Buffer> buffers = timeline.buffers;
  for (Buffer& buffer : buffers) buffer.kind = Buffer::Kind::kPlanned;
  return pattern_bytes(buffers, events_of(buffers));
}

int64_t pool_bytes(const Timeline& timeline, const RuntimeModel& runtime, bool sees_smaller_shapes) {
  const std::vector<Buffer> buffers = pooled_buffers(timeline, runtime);
  const std::vector<Event> events = events_of(buffers);
  const auto most_alive = [&](int64_t least_bytes, int64_t most_bytes) {
    int64_t alive = 0;
    int64_t most = 0;
    for (const auto [index, takes] : events) {
      if (buffers[index].bytes >= least_bytes && buffers[index].bytes <= most_bytes) alive += takes ? 1 : -1;
      most = std::max(most, alive);
    }
    return most;
  };
  std::map<int64_t, int64_t> counts;  // by class
  for (const Buffer& buffer : buffers) {
    if (!counts.contains(buffer.bytes)) counts[buffer.bytes] = most_alive(buffer.bytes, buffer.bytes);
  }
  // A smaller request may put any buffer into any lower class.
  for (const auto [bytes, kept] : runtime.size_classes) {
    if (sees_smaller_shapes)
      counts[bytes] = std::max(counts[bytes], std::min(kept, most_alive(bytes, kUnbounded)));
  }
  // Each copy to or from the host passes through a buffer of its own.
  int64_t total = std::max(timeline.weights.largest,
                           buffers.empty() ? 0 : std::ranges::max(buffers, {}, &Buffer::bytes).bytes);
  for (const auto [bytes, count] : counts) total = saturating_add(total, saturating_mul(bytes, count));
  for (const int64_t bytes : timeline.weights.sizes)
    total = saturating_add(total, class_of(bytes, runtime) - bytes);
  return total;
}

}  // namespace onnxfit
