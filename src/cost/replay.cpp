#include "cost/replay.h"

#include <algorithm>

#include "cost/arena.h"
#include "cost/costs.h"

namespace onnxfit {
namespace {

// Sizes and the like can split a pattern's gaps. Where very many are alive, more of them add only time.
constexpr int64_t kTinyBytes = 4096;
constexpr size_t kManyBlocks = 128;

struct Event {
  size_t buffer;
  bool takes;
};

class Session {
 public:
  Session(const Timeline& timeline, const RuntimeModel& runtime, bool has_pattern)
      : buffers_(timeline.buffers),
        weights_(timeline.weights),
        runtime_(runtime),
        has_pattern_(has_pattern),
        addresses_(buffers_.size()) {
    std::multimap<size_t, size_t> alive;  // by when they are freed
    for (size_t i = 0; i <= buffers_.size(); ++i) {
      for (; !alive.empty() && alive.begin()->first <= i; alive.erase(alive.begin()))
        events_.push_back({alive.begin()->second, false});
      if (i == buffers_.size()) break;
      if (buffers_[i].kind == Buffer::Kind::kInput && !is_on_device()) {
        outside_bytes_ = saturating_add(outside_bytes_, buffers_[i].bytes);
      } else if (buffers_[i].bytes > 0) {
        events_.push_back({i, true});
        alive.emplace(buffers_[i].freed, i);
      }
    }
    if (has_pattern) pattern_bytes_ = plan_pattern();
  }

  int64_t bytes_after(std::span<const double> smaller_shares) {
    Arena arena;
    // On a device the weights come first. A model that counted on the rest of their regions took one more.
    int64_t weights = 0;
    for (const int64_t bytes : is_on_device() ? std::span(weights_.sizes) : std::span<const int64_t>()) {
      if (bytes > 0) arena.take(bytes);
      weights = saturating_add(weights, bytes);
    }
    arena.fill();
    const auto serve = [&](double share) {
      // The first run at a shape only records the pattern.
      run(arena, share, false);
      for (int64_t reserved = 0; reserved != arena.reserved_bytes();) {
        reserved = arena.reserved_bytes();
        run(arena, share, has_pattern_);
      }
    };
    for (const double share : smaller_shares) serve(share);
    serve(1);
    return saturating_add(outside_bytes_,
                          is_on_device() ? arena.reserved_bytes() - weights : arena.touched_bytes());
  }

 private:
  bool is_on_device() const { return runtime_.arena == RuntimeModel::Arena::kReserved; }

  // Each buffer goes into the smallest gap that holds it, or else at the end.
  int64_t plan_pattern() const {
    std::map<int64_t, int64_t> blocks;  // sizes, by offset
    std::vector<int64_t> offsets(buffers_.size(), -1);
    int64_t size = 0;
    for (const auto [index, takes] : events_) {
      const Buffer& buffer = buffers_[index];
      if (buffer.kind != Buffer::Kind::kPlanned) continue;
      if (!takes) blocks.erase(offsets[index]);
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
      offsets[index] = best ? best->second : end;
      blocks[offsets[index]] = buffer.bytes;
      size = std::max(size, offsets[index] + buffer.bytes);
      if (size > kMostCountedBytes) break;
    }
    return size;
  }

  void run(Arena& arena, double share, bool has_pattern) {
    const auto take = [&](int64_t bytes) {
      return arena.take(whole_number(static_cast<double>(bytes) * share));
    };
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
  const Timeline::Weights& weights_;
  const RuntimeModel& runtime_;
  bool has_pattern_;
  std::vector<Event> events_;
  std::vector<Arena::Address> addresses_;
  int64_t outside_bytes_ = 0;
  int64_t pattern_bytes_ = 0;
};

}  // namespace

int64_t replay_in_arena(const Timeline& timeline, const RuntimeModel& runtime, bool has_pattern,
                        std::span<const double> earlier_shares) {
  Session session(timeline, runtime, has_pattern);
  const int64_t bytes = session.bytes_after({});
  return earlier_shares.empty() ? bytes : std::max(bytes, session.bytes_after(earlier_shares));
}

}  // namespace onnxfit
