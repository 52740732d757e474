#include "cost/replay.h"

#include <algorithm>
#include <unordered_map>

#include "cost/arena.h"
#include "cost/pattern.h"

namespace onnxfit {
namespace {

constexpr int kOrdersOfWeights = 6;  // in each guess

// On a device the weights come first, in an order that differs from one process to the next. The holes
// between them are left out, and the rest of their last region is that of the worst order tried.
Arena loaded(std::vector<int64_t> weights, const Guess& guess) {
  std::erase(weights, 0);
  Arena worst;
  for (int order = 0; order < kOrdersOfWeights; ++order) {
    guess.shuffle(weights);
    Arena arena;
    for (const int64_t bytes : weights) arena.take(bytes);
    if (arena.reserved_bytes() - arena.tail_bytes() > worst.reserved_bytes() - worst.tail_bytes())
      worst = std::move(arena);
  }
  worst.fill_holes();
  return worst;
}

// One small buffer in the wrong gap makes a pattern longer by a tile: the largest size that comes up often.
int64_t tile_bytes(std::span<const Buffer> buffers) {
  constexpr int kOften = 6;
  std::unordered_map<int64_t, int> counts;
  int64_t largest = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.kind == Buffer::Kind::kPlanned && buffer.bytes > largest && ++counts[buffer.bytes] == kOften)
      largest = buffer.bytes;
  }
  return largest;
}

class Session {
 public:
  Session(const Timeline& timeline, const RuntimeModel& runtime, bool has_pattern, const Guess& guess)
      : buffers_(timeline.buffers), events_(events_of(buffers_)), addresses_(buffers_.size()) {
    if (has_pattern) pattern_bytes_ = pattern_bytes(buffers_, events_);
    is_on_device_ = runtime.arena == RuntimeModel::Arena::kReserved;
    if (pattern_bytes_ > 0 && guess.is_doubtful()) {
      // On a host the margin of the block, and of the first run's buffers, covers some of it.
      const int64_t covered = is_on_device_ ? 0 : 2 * (pattern_bytes_ / 100) * runtime.margin_percent;
      pattern_bytes_ += std::max<int64_t>(tile_bytes(buffers_) - covered, 0);
    }
    if (is_on_device_) {
      start_ = loaded(timeline.weights.sizes, guess);
      outside_bytes_ = -timeline.weights.held;
      // Whole regions count, so a margin matters only where it calls for one more.
      const std::vector<int64_t> live = live_bytes(timeline);
      const int64_t margin = live.empty() ? 0 : std::ranges::max(live) / 100 * runtime.margin_percent;
      if (guess.is_doubtful() && margin > 0) start_.take(margin);
      return;
    }
    start_ = Arena(/*grows_down=*/true);
    const auto is_input = [&](const Event& event) {
      return buffers_[event.buffer].kind == Buffer::Kind::kInput;
    };
    for (const Event& event : events_) {
      if (event.takes && is_input(event))
        outside_bytes_ = saturating_add(outside_bytes_, buffers_[event.buffer].bytes);
    }
    std::erase_if(events_, is_input);
  }

  int64_t bytes_after(std::span<const double> smaller_shares) {
    Arena arena = start_;
    const auto serve = [&](double share) {
      // The first run at a shape only records the pattern.
      run(arena, share, false);
      for (int64_t reserved = 0; reserved != arena.reserved_bytes();) {
        reserved = arena.reserved_bytes();
        run(arena, share, pattern_bytes_ > 0);
      }
    };
    for (const double share : smaller_shares) serve(share);
    serve(1);
    return saturating_add(outside_bytes_, is_on_device_ ? arena.reserved_bytes() : arena.touched_bytes());
  }

 private:
  void run(Arena& arena, double share, bool has_pattern) {
    const auto take = [&](int64_t bytes, Buffer::Kind kind) {
      const bool on_stream = is_on_device_ && kind != Buffer::Kind::kApart;
      return arena.take(whole_number(static_cast<double>(bytes) * share), on_stream);
    };
    std::optional<Arena::Address> block;
    for (const auto [index, takes] : events_) {
      const Buffer& buffer = buffers_[index];
      if (has_pattern && !block && buffer.kind != Buffer::Kind::kInput)
        block = take(pattern_bytes_, Buffer::Kind::kLoose);
      if (has_pattern && buffer.kind == Buffer::Kind::kPlanned) continue;
      takes ? void(addresses_[index] = take(buffer.bytes, buffer.kind)) : arena.free(addresses_[index]);
    }
    if (block) arena.free(*block);
    arena.end_run();
  }

  const std::vector<Buffer>& buffers_;
  std::vector<Event> events_;
  std::vector<Arena::Address> addresses_;
  Arena start_;
  bool is_on_device_;
  int64_t outside_bytes_ = 0;
  int64_t pattern_bytes_ = 0;
};

}  // namespace

int64_t replay_in_arena(const Timeline& timeline, const RuntimeModel& runtime, bool has_pattern,
                        const Guess& guess, std::span<const double> earlier_shares) {
  Session session(timeline, runtime, has_pattern, guess);
  const int64_t bytes = session.bytes_after({});
  return earlier_shares.empty() ? bytes : std::max(bytes, session.bytes_after(earlier_shares));
}

}  // namespace onnxfit
