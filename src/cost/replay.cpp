#include "cost/replay.h"

#include <algorithm>
#include <array>

#include "cost/arena.h"
#include "cost/costs.h"

namespace onnxfit {
namespace {

// Smaller buffers find room in the arena's first region, and disturb nothing.
constexpr int64_t kLeastBytes = 4096;
// The sizes of earlier requests. Rising ones are the worst: each outgrows the regions of the one before.
constexpr std::array kSmallerShares = {0.125, 0.25, 0.5, 0.75};

struct Event {
  size_t buffer;
  bool takes;
};

class Session {
 public:
  Session(const Timeline& timeline, const RuntimeModel& runtime)
      : buffers_(timeline.buffers), runtime_(runtime), addresses_(buffers_.size()) {
    std::multimap<size_t, size_t> alive;  // by when they are freed
    for (size_t i = 0; i <= buffers_.size(); ++i) {
      for (; !alive.empty() && alive.begin()->first <= i; alive.erase(alive.begin()))
        events_.push_back({alive.begin()->second, false});
      if (i == buffers_.size()) break;
      if (buffers_[i].kind == Buffer::Kind::kInput && !is_on_device()) {
        outside_bytes_ = saturating_add(outside_bytes_, buffers_[i].bytes);
      } else if (buffers_[i].bytes >= kLeastBytes) {
        events_.push_back({i, true});
        alive.emplace(buffers_[i].freed, i);
      }
    }
    if (runtime.memory_pattern) pattern_bytes_ = plan_pattern();
  }

  int64_t bytes_after(std::span<const double> smaller_shares) {
    Arena arena;
    const auto serve = [&](double share) {
      // The first run at a shape only records the pattern.
      for (const bool is_first : {true, false, false}) run(arena, share, runtime_.memory_pattern && !is_first);
    };
    for (const double share : smaller_shares) serve(share);
    serve(1);
    return saturating_add(outside_bytes_, is_on_device() ? arena.reserved_bytes() : arena.touched_bytes());
  }

 private:
  bool is_on_device() const { return runtime_.arena == RuntimeModel::Arena::kReserved; }

  // Each buffer goes into the smallest gap that holds it, or else at the end.
  int64_t plan_pattern() const {
    std::map<int64_t, int64_t> blocks;  // sizes, by offset
    std::vector<int64_t> offsets(buffers_.size());
    int64_t size = 0;
    for (const auto [index, takes] : events_) {
      const Buffer& buffer = buffers_[index];
      if (buffer.kind != Buffer::Kind::kPlanned) continue;
      if (!takes) {
        blocks.erase(offsets[index]);
        continue;
      }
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
      offsets[index] = best ? best->second : end;
      blocks[offsets[index]] = buffer.bytes;
      size = std::max(size, offsets[index] + buffer.bytes);
      if (size > kMostCountedBytes) break;
    }
    return size;
  }

  void run(Arena& arena, double share, bool has_pattern) {
    const auto take = [&](int64_t bytes) { return arena.take(whole_number(static_cast<double>(bytes) * share)); };
    std::optional<Arena::Address> block;
    for (const auto [index, takes] : events_) {
      const Buffer& buffer = buffers_[index];
      if (has_pattern && pattern_bytes_ > 0 && !block && buffer.kind != Buffer::Kind::kInput)
        block = take(pattern_bytes_);
      if (has_pattern && buffer.kind == Buffer::Kind::kPlanned) continue;
      takes ? void(addresses_[index] = take(buffer.bytes)) : arena.free(addresses_[index]);
    }
    if (block) arena.free(*block);
  }

  const std::vector<Buffer>& buffers_;
  const RuntimeModel& runtime_;
  std::vector<Event> events_;
  std::vector<Arena::Address> addresses_;
  int64_t outside_bytes_ = 0;
  int64_t pattern_bytes_ = 0;
};

}  // namespace

int64_t replay_in_arena(const Timeline& timeline, const RuntimeModel& runtime, bool sees_smaller_shapes) {
  Session session(timeline, runtime);
  const int64_t bytes = session.bytes_after({});
  return sees_smaller_shapes ? std::max(bytes, session.bytes_after(kSmallerShares)) : bytes;
}

}  // namespace onnxfit
