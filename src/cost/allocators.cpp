#include "cost/allocators.h"

#include <algorithm>
#include <map>

#include "cost/pattern.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// A size beyond the last class is a class of its own.
int64_t class_of(int64_t bytes, const RuntimeModel& runtime) {
  const auto found =
      std::ranges::find_if(runtime.size_classes, [&](const auto& one) { return one[0] >= bytes; });
  return found != runtime.size_classes.end() ? (*found)[0] : bytes;
}

bool is_size(const Value* value) {
  return value != nullptr && value->type() == DataType::kInt64 && value->fact.contents;
}

// To copy an operand to the host, the runtime first runs all kernels that are waiting.
bool follows_download(const Value* value, const DeviceGaps& gaps) {
  const Node* node = value != nullptr ? value->producer : nullptr;
  const Value* operand = node != nullptr ? node->input(0) : nullptr;
  const auto is_absent = [&](const Node* one) { return std::ranges::count(gaps.absent, one->op) > 0; };
  return operand != nullptr && operand->type() == DataType::kFloat && operand->producer != nullptr &&
         is_absent(node) && !is_absent(operand->producer);
}

// The device's own, each freed as late as it may be. Every kernel takes at least one.
std::vector<Buffer> pooled_buffers(const Timeline& timeline, const Target& target) {
  std::vector<Buffer> buffers;
  std::vector<size_t> places;     // among those, of each of the timeline's
  std::vector<size_t> downloads;  // among the timeline's
  for (const Buffer& buffer : timeline.buffers) {
    if (follows_download(buffer.value, target.device_gaps)) downloads.push_back(places.size());
    places.push_back(buffers.size());
    if (buffer.bytes > 0 && !is_size(buffer.value)) buffers.push_back(buffer);
  }
  downloads.push_back(places.size());
  places.push_back(buffers.size());
  for (Buffer& buffer : buffers) {
    buffer.bytes = class_of(buffer.bytes, target.runtime);
    buffer.freed = std::min(places[buffer.freed] + static_cast<size_t>(target.runtime.release_delay),
                            places[*std::ranges::lower_bound(downloads, buffer.freed)]);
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

int64_t pool_bytes(const Timeline& timeline, const Target& target, const Service& service) {
  const RuntimeModel& runtime = target.runtime;
  const std::vector<Buffer> buffers = pooled_buffers(timeline, target);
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
    if (service.sees_smaller_shapes)
      counts[bytes] = std::max(counts[bytes], std::min(kept, most_alive(bytes, kUnbounded)));
  }
  // Each copy to or from the host passes through a buffer of its own.
  int64_t total = std::max(timeline.weights.largest,
                           buffers.empty() ? 0 : std::ranges::max(buffers, {}, &Buffer::bytes).bytes);
  for (const auto& [bytes, count] : counts) total = saturating_add(total, saturating_mul(bytes, count));
  for (const int64_t bytes : timeline.weights.sizes)
    total = saturating_add(total, class_of(bytes, runtime) - bytes);
  // Each convolution keeps a transposed copy of its filters, even if another has the same.
  for (const Timeline::Step& step : timeline.steps) {
    const Value* filters = has_trait(step.node, Operator::kPrepared) ? step.node->input(1) : nullptr;
    if (const int64_t bytes = filters != nullptr ? bytes_of(filters->fact, service.largest) : kUnbounded;
        bytes != kUnbounded)
      total = saturating_add(total, class_of(bytes, runtime));
  }
  return total;
}

}  // namespace onnxfit
